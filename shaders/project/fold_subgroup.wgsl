// Adds up the sums of adjacent threads inside a subgroup, for devices that pass measure/trial_subgroup.wgsl.

enable subgroups;

#constant LANES

// How many adjacent threads `fold` adds. They are counted: the size can differ between pipelines, and some drivers
// report one size and run another.
fn fold_reach() -> u32 {
    return min(subgroupAdd(1u), LANES);
}

fn fold(value: f32, reach: u32) -> f32 {
    var sum = value;
    for (var distance = 1u; distance < LANES; distance *= 2u) {
        sum += select(0.0, subgroupShuffleXor(sum, distance), distance < reach);
    }
    return sum;
}
