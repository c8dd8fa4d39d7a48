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

    // The screened one, with a sketch that suits `usual`. Null also once screening has proved not to pay.
    const BookendVocabulary *screened(const Finishing &finishing, const BookendSampler *usual);

private:
    Vocabulary load(const Finishing &finishing, const BookendSampler *screened_for) const;
    bool screening_pays(const BookendVocabulary *vocabulary) const;

    const ggml_tensor table;
    std::mutex mutex;
    std::map<Finishing, Vocabulary> scanning, screening;
    bool has_stopped_screening = false;
};
