// Owners of bookend's handles.
#pragma once

#include <memory>

#include "bookend.h"

template <auto release> struct Releaser {
    void operator()(auto *handle) const { release(handle); }
};

using Model = std::unique_ptr<BookendModel, Releaser<bookend_model_free>>;
using Options = std::unique_ptr<BookendOptions, Releaser<bookend_options_free>>;
using Sampler = std::unique_ptr<BookendSampler, Releaser<bookend_sampler_free>>;
using Table = std::unique_ptr<BookendTable, Releaser<bookend_table_free>>;
using Vocabulary = std::unique_ptr<BookendVocabulary, Releaser<bookend_free>>;

inline bool worked(BookendStatus status) {
    return status == BOOKEND_STATUS_OK;
}
