// The status word: flags in its low byte, and above them the seal, a fresh number that shows that a call has run.
//
// Binding 15: the word.

const ID_OUT_OF_RANGE = 1u;
const NO_TOKEN = 2u;
const FLAG_BITS = 0xFFu;

@group(0) @binding(15) var<storage, read_write> status: atomic<u32>;

// A seal of zero is none.
fn put_seal(seal: u32) {
    if seal != 0u {
        atomicAnd(&status, FLAG_BITS);
        atomicOr(&status, seal);
    }
}
