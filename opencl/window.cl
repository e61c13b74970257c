// A window that slides over channels-last images.

typedef struct {
    int images, height, width, channels;
    int out_height, out_width;
    int kernel_height, kernel_width;
    int stride_down, stride_across;
    int dilation_down, dilation_across;
    int pad_top, pad_left;
} Window;

typedef struct {
    uint image, row, column, channel;
} Position;

INLINE Position position_of(uint index, uint height, uint width, uint channels)
{
    const uint pixel = index / channels, line = pixel / width, image = line / height;
    const Position position = {
        image, line - image * height, pixel - line * width, index - pixel * channels};
    return position;
}

INLINE bool is_inside(Window window, int row, int column)
{
    return (uint)row < (uint)window.height && (uint)column < (uint)window.width;
}

// It wraps for a pixel in the padding, so that offsets can still be added to it.
INLINE uint pixel_index(Window window, uint image, uint row, uint column)
{
    return ((image * window.height + row) * window.width + column) * window.channels;
}
