// What streams.c and capture.c share.
#pragma once
#include "hollow.h"

#include <cuda_runtime_api.h>

// Streams and events are never freed, so that no handle in the queue of events means two things.
struct CUstream_st {
  int device, priority;
  uint64_t capture;  // The latest capture that it has joined.
  int place;         // Its index among that capture's streams.
};
struct CUevent_st {
  bool is_recorded;
  uint64_t capture;  // The capture in which it was last recorded, or 0.
  struct progress *progress;
};

static inline bool is_default(const void *stream) { return (uintptr_t)stream <= (uintptr_t)cudaStreamPerThread; }

// capture.c
void hollow_capture_record(cudaEvent_t event, cudaStream_t stream);
cudaError_t hollow_capture_follow(cudaStream_t stream, cudaEvent_t event);
cudaError_t hollow_check_stream_wait(cudaStream_t stream);
cudaError_t hollow_check_event_wait(cudaEvent_t event);
cudaError_t hollow_check_device_wait(void);
