// A projection of a run of adjacent rows.

#import project/finish

// The row of the piece that a row of this dispatch is.
fn piece_row(row: u32) -> u32 {
    return params.first_row + row;
}

fn taken_rows() -> u32 {
    return params.rows;
}
