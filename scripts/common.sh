# What the checks in this folder share. Each builds a copy of the sources, so that the kernels
# of the checkout stay as they are.
set -euo pipefail
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Copies the working tree into a folder. Dates are kept, so a second build redoes only what changed.
copy_sources() {
    mkdir -p "$1"
    find "$1" -name '*.py' -delete
    git -C "$checkout" ls-files -z --cached --others --exclude-standard |
        tar -C "$checkout" --null --ignore-failed-read -T - -cf - | tar -C "$1" -xf -
    # Cython's translations, if the checkout has been built.
    if [ -d "$checkout/build/generated" ]; then
        mkdir -p "$1/build"
        cp -au "$checkout/build/generated" "$1/build"
    fi
}
