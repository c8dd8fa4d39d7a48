// The two f16 values in a word, for devices on which measure/trial_half.wgsl saw subnormals survive.

fn halves(word: u32) -> vec2f {
    return unpack2x16float(word);
}
