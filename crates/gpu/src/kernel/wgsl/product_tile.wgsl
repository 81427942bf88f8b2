// The share of a stack of products that one workgroup takes: a tile, through a part of the depth.

struct Given {
    depth: u32,
    part_depth: u32,
    row_tiles: u32,
    column_tiles: u32,
}

struct Share {
    matrix: u32,
    first_row: u32,
    first_quad: u32,
    part: u32,
    begin: u32,
    end: u32,
}

fn share_of(group: u32) -> Share {
    let stripe = group / given.column_tiles;
    let part = stripe / given.row_tiles % given.parts;
    let begin = part * given.part_depth;
    return Share(
        stripe / given.row_tiles / given.parts,
        stripe % given.row_tiles * TILE_ROWS,
        group % given.column_tiles * TILE_QUADS,
        part,
        begin,
        min(begin + given.part_depth, given.depth),
    );
}
