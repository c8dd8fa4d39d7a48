// Preloaded under a driver, this sends all that a program prints through one buffer to standard output. That keeps the
// lines of a case together, and NVK's compiler, which prints two bytes at a time, takes seconds and not minutes.

#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int file, const void *bytes, size_t count) {
    if (file == STDOUT_FILENO || file == STDERR_FILENO) {
        return (ssize_t)fwrite(bytes, 1, count, stdout);
    }
    return syscall(SYS_write, file, bytes, count);
}

__attribute__((constructor)) static void join_streams(void) {
    stderr = stdout;
}
