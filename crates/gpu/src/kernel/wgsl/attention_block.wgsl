// The share of attention that one workgroup takes: a block of one matrix's queries and columns.

struct Given {
    query_blocks: u32,
    column_blocks: u32,
}

// The numbers of the block of columns, of the block of queries, and of the matrix.
fn block_of(group: u32) -> vec3u {
    let stripe = group / given.column_blocks;
    return vec3u(group % given.column_blocks, stripe % given.query_blocks, stripe / given.query_blocks);
}
