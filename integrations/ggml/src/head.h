// A head in the app's memory, and bookend's vocabularies over it.
#pragma once

#include <map>
#include <mutex>

#include "graph.h"
#include "handles.h"

// Loads rows that the caller keeps. Null on failure, with the cause as bookend's last error.
Vocabulary load_head(const void *bytes, ggml_type type, size_t rows, size_t width, const Finishing &finishing,
                     const BookendOptions *options);

// Each vocabulary is loaded at its first use. One that fails to is logged, and is null from then on.
class Head {
public:
    explicit Head(const ggml_tensor *tensor) : table(*tensor) {}

    const BookendVocabulary *scanned(const Finishing &finishing);

    // The one that is screened wherever that pays. Its sketch has `bits`, or if that is empty, suits `usual`.
    const BookendVocabulary *screened(const Finishing &finishing, const BookendSampler *usual, const char *bits = "");

private:
    Vocabulary load(const Finishing &finishing, const BookendSampler *screened_for, const char *bits) const;

    const ggml_tensor table;
    std::mutex mutex;
    std::map<Finishing, Vocabulary> scanning, screening;
};
