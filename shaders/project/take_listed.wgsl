// A projection of the rows in a list. No other row is read.
//
// Binding 6: the list, in rows of the whole table. `first_row` is where in it this dispatch starts.

#import project/finish

@group(0) @binding(6) var<storage, read> list: array<u32>;

// The row of the piece that a row of this dispatch is.
fn piece_row(row: u32) -> u32 {
    return list[params.first_row + row] - params.piece_start;
}

fn taken_rows() -> u32 {
    return params.rows;
}
