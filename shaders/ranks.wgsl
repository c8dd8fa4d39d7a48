// A rank is a score's key, and then a word that is larger for a lower position. The larger rank comes first.

const LAST_POSITION = 0x7FFFFFFFu;

// Some tokens, in brief.
struct Tally {
    best: vec2u,
    // The rank of the largest score plus noise, and that token's own key.
    drawn: vec2u,
    drawn_key: u32,
    // The sum of their weights, relative to a score that the context gives.
    mass: f32,
}

fn rank_of(key: u32, position: u32) -> vec2u {
    return vec2(key, LAST_POSITION - position);
}

fn outranks(a: vec2u, b: vec2u) -> bool {
    return a.x > b.x || (a.x == b.x && a.y > b.y);
}

// The weight of a score against one that is no lower.
fn weight(state: u32, key: u32, best: u32) -> f32 {
    let temperature = number(state, TEMPERATURE);
    let below = (score_of(key) - score_of(best)) / select(temperature, 1.0, temperature == 0.0);
    return select(exp(max(below, -100.0)), 0.0, key == NO_KEY);
}

// The tally of one token, with no mass.
fn with_noise(state: u32, key: u32, position: u32) -> Tally {
    let noise = gumbel(vec2(word(state, NOISE), word(state, NOISE + 1u)), id_at(position));
    let noisy = score_of(key) + number(state, TEMPERATURE) * noise;
    return Tally(rank_of(key, position), rank_of(key_of(bitcast<u32>(noisy)), position), key, 0.0);
}

// Both masses are relative to one score.
fn join(a: Tally, b: Tally) -> Tally {
    let b_wins = outranks(b.drawn, a.drawn);
    let best = select(a.best, b.best, outranks(b.best, a.best));
    return Tally(best, select(a.drawn, b.drawn, b_wins), select(a.drawn_key, b.drawn_key, b_wins), a.mass + b.mass);
}
