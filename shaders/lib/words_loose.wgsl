// The bytes of a table as it lies, at any address. Compilers join the loads of adjacent words where the GPU allows it.
//
// No load touches a word that lies wholly outside its block.

#constant ALIGNMENT

@group(0) @binding(0) var<storage, read> table: array<u32>;

fn load_word(word: u32) -> u32 {
    return table[word];
}

fn four_words(word: u32) -> vec4u {
    return vec4(table[word], table[word + 1u], table[word + 2u], table[word + 3u]);
}

// The 16 bytes that start `byte % 4` bytes into `words` and run on into `after`.
fn realign(words: vec4u, after: u32, byte: u32) -> vec4u {
    let next = vec4(words.yzw, after);
    if ALIGNMENT >= 4u {
        return words;
    } else if ALIGNMENT == 2u {
        return select(words, (words >> vec4(16u)) | (next << vec4(16u)), (byte & 2u) != 0u);
    }
    // In two steps, as a shift by 32 is a shift by 0.
    let bits = (byte & 3u) * 8u;
    return (words >> vec4(bits)) | ((next << vec4(1u)) << vec4(31u - bits));
}

fn load16(byte: u32) -> vec4u {
    return realign(four_words(byte / 4u), table[(byte + 15u) / 4u], byte);
}

fn load32(byte: u32) -> array<vec4u, 2> {
    let second = four_words(byte / 4u + 4u);
    return array(realign(four_words(byte / 4u), second.x, byte), realign(second, table[(byte + 31u) / 4u], byte));
}

// From a word of a block on. The block has at least one more after these four.
fn load16_within(block: u32, word: u32) -> vec4u {
    return realign(four_words(block / 4u + word), table[block / 4u + word + 4u], block);
}

// The 16 bytes that follow the two at `byte`, which is even. All 18 lie in the same five words.
fn after_two(first: u32, rest: vec4u, byte: u32) -> vec4u {
    return select((vec4(first, rest.xyz) >> vec4(16u)) | (rest << vec4(16u)), rest, (byte & 2u) != 0u);
}

// What follows the `lead` bytes of a block's scale, with no load but those of the scale's word and the words after it.
fn load16_after(block: u32, lead: u32) -> vec4u {
    if ALIGNMENT == 1u || lead != 2u {
        return load16(block + lead);
    }
    return after_two(table[block / 4u], four_words(block / 4u + 1u), block);
}

fn load32_after(block: u32, lead: u32) -> array<vec4u, 2> {
    if ALIGNMENT == 1u || lead != 2u {
        return load32(block + lead);
    }
    let first = four_words(block / 4u + 1u);
    return array(after_two(table[block / 4u], first, block), after_two(first.w, four_words(block / 4u + 5u), block));
}
