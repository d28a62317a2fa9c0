#pragma once

#include "workload/resolved_job.h"

namespace isotrain {

/// Refuses data and flags that are for images.
void require_token_job(Job job);

/// What `settle_inputs` does, for a decoder: its length, its weights and its synthetic sequences.
void settle_token_inputs(ResolvedJob& work);

/// The network of a decoder, under the cross-entropy of every token.
Network decoder_network(const ResolvedJob& work, GraphOptions options);

/// One of its sequences, with one token more: the label of each token is the next.
std::vector<int32_t> sequence_of(const ResolvedJob& work, const Dataset& data, int64_t index);

}  // namespace isotrain
