// RescaledSum: integer sums and means, through the output stage.

#include "tensors.cl"
#include "rows.cl"
#include "output_stage.cl"

KERNEL sum_codes(INPUT(x), const global Factors *restrict factors, OUTPUT(y), Rows rows, int bias,
                 Stage stage, int x_dtype, int y_dtype)
{
    local long shared[GROUP];
    const Row row = own_row(rows);
    int sum = 0;
    FOR_SHARE(rows, row) sum += load_code(BYTES(x), index, x_dtype);
    sum = team_integers(SUM, sum, shared, rows) + bias;
    if (row.stores && row.member == 0)
        store_integer(BYTES(y), row.number, y_dtype, finish(sum, *factors, stage));
}
