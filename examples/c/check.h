// Ending an example at the first thing that goes wrong.

#include <stdio.h>
#include <stdlib.h>

#include "bookend.h"

static void check(BookendStatus status) {
    if (status != BOOKEND_STATUS_OK) {
        fprintf(stderr, "error %d: %s\n", (int)status, bookend_last_error());
        exit(1);
    }
}

static void expect(bool holds, const char *claim) {
    if (!holds) {
        fprintf(stderr, "expected that %s\n", claim);
        exit(1);
    }
}
