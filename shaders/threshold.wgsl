// From the seeds' exact scores to the key of the least score that is still needed. One workgroup does it, with a
// thread for each seed slot. `Goal::threshold` in src/screen/goal.rs is the twin.
//
// Binding 8: the report.

@group(0) @binding(8) var<storage, read_write> report: array<atomic<u32>>;

var<workgroup> keys: array<u32, SEED_SLOTS>;

@compute @workgroup_size(SEED_SLOTS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let own = atomicLoad(&report[screening.first_report + SEEDS + thread]);
    keys[thread] = own;
    workgroupBarrier();
    var place = 1u;
    for (var other = 0u; other < SEED_SLOTS; other++) {
        place += u32(keys[other] > own || (keys[other] == own && other < thread));
    }
    var least = select(NO_KEY, own, place == screening.kept);
    if place == 1u && own != NO_KEY && screening.reach >= 0.0 {
        least = max(least, key_of(bitcast<u32>(score_of(own) - screening.reach)));
    }
    if least != NO_KEY {
        atomicMax(&report[screening.first_report + THRESHOLD], least);
    }
}
