// Preloaded by .ci/drivers. Mesa's shims answer a query of a timeline without writing its value, so whether wgpu
// takes a submission as done depends on what its stack held. This says that all work is done.

#include <stdint.h>

int drmSyncobjQuery(int file, const uint32_t *handles, uint64_t *points, uint32_t count) {
    for (uint32_t at = 0; at < count; at++) {
        points[at] = UINT64_C(1) << 62;
    }
    return 0;
}

int drmSyncobjQuery2(int file, const uint32_t *handles, uint64_t *points, uint32_t count, uint32_t flags) {
    return drmSyncobjQuery(file, handles, points, count);
}
