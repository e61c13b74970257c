"""The limits on what a graph may declare. Each is checked before anything is allocated."""

# A model's own file. ONNX's external data is bounded by the tensors that it fills.
MAX_FILE_BYTES = 2**34
MAX_RANK = 32
# Of one tensor. Dimensions of 0 count as 1, so that no stride can overflow either.
MAX_ELEMENTS = 2**31 - 1
# The outputs of one node.
MAX_OUTPUTS = 65536
# A kernel size, stride, dilation or amount of padding.
MAX_WINDOW_STEP = 2**24
# The pixels that padding may add to an image, beyond 16 times its own.
MAX_PADDING_PIXELS = 2**22
# The positions in a pooling window that is larger than its image.
MAX_OVERSIZED_WINDOW = 2**16
# The bytes by which folding one node may grow the constants, beyond 8 times its operands'.
MAX_FOLDING_GROWTH = 2**24
