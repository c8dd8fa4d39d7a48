// The bytes of a table whose rows and blocks all start on a multiple of 16.

@group(0) @binding(0) var<storage, read> table: array<vec4u>;

fn load_word(word: u32) -> u32 {
    return table[word / 4u][word % 4u];
}

fn load16(byte: u32) -> vec4u {
    return table[byte / 16u];
}

fn load32(byte: u32) -> array<vec4u, 2> {
    return array(table[byte / 16u], table[byte / 16u + 1u]);
}

// These save lib/words_loose.wgsl some work.

fn load16_within(block: u32, word: u32) -> vec4u {
    return table[block / 16u + word / 4u];
}

fn load16_after(block: u32, lead: u32) -> vec4u {
    return load16(block + lead);
}

fn load32_after(block: u32, lead: u32) -> array<vec4u, 2> {
    return load32(block + lead);
}
