"""The limits on what an ONNX file may expand to. A small file could otherwise grow without end."""

# After functions are inlined and loops are unrolled.
MAX_NODES = 250_000
# Of function calls and subgraphs.
MAX_NESTING = 32
# Of one Loop, Scan or recurrent layer.
MAX_STEPS = 4096
