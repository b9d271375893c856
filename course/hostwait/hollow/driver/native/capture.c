// CUDA graph capture: which streams belong to it, and what it forbids. The rules are those of the
// section on stream capture in the CUDA programming guide.
#include "streams.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_JOINED = 256 };

// For each stream of the capture, how many of its launches come before a stream or an event.
struct progress {
  uint32_t launches[MAX_JOINED];
};

// The running capture, or 0. It is also the handle of the graph that it becomes.
static uint64_t capture;
static bool has_failed, is_relaxed;
static pthread_t capturing_thread;
static __thread enum cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
static struct progress joined[MAX_JOINED];  // The stream that began the capture is the first.
static int joined_count;

bool hollow_is_captured(const void *stream) {
  return capture && !is_default(stream) && ((cudaStream_t)stream)->capture == capture;
}

static cudaError_t fail(cudaError_t error) {
  has_failed = true;
  return error;
}

static void join(cudaStream_t stream) {
  if (joined_count == MAX_JOINED) abort();
  stream->capture = capture;
  stream->place = joined_count++;
  memset(&joined[stream->place], 0, sizeof *joined);
}

void hollow_capture_launch(const void *stream) {
  if (!hollow_is_captured(stream)) return;
  int place = ((cudaStream_t)stream)->place;
  joined[place].launches[place]++;
}

void hollow_capture_record(cudaEvent_t event, cudaStream_t stream) {
  event->capture = hollow_is_captured(stream) ? capture : 0;
  if (!event->capture) return;
  if (!event->progress && !(event->progress = malloc(sizeof *event->progress))) abort();
  *event->progress = joined[stream->place];
}

// Captured work and other work cannot wait for each other.
cudaError_t hollow_capture_follow(cudaStream_t stream, cudaEvent_t event) {
  if (!capture || event->capture != capture)
    return hollow_is_captured(stream) && event->is_recorded ? fail(cudaErrorStreamCaptureIsolation) : cudaSuccess;
  if (is_default(stream)) return fail(cudaErrorStreamCaptureImplicit);
  if (!hollow_is_captured(stream)) join(stream);
  uint32_t *launches = joined[stream->place].launches;
  for (int i = 0; i < joined_count; i++)
    if (launches[i] < event->progress->launches[i]) launches[i] = event->progress->launches[i];
  return cudaSuccess;
}

// Captured work has not run, so the host can neither wait for it nor ask about it. Unless the
// capture is relaxed, its thread may not wait for any other work either.
static cudaError_t check_wait(bool is_for_captured_work) {
  bool is_strict =
      !is_relaxed && thread_mode != cudaStreamCaptureModeRelaxed && pthread_equal(pthread_self(), capturing_thread);
  return capture && (is_for_captured_work || is_strict) ? fail(cudaErrorStreamCaptureUnsupported) : cudaSuccess;
}

cudaError_t hollow_check_stream_wait(cudaStream_t stream) { return check_wait(hollow_is_captured(stream)); }
cudaError_t hollow_check_device_wait(void) { return check_wait(true); }

cudaError_t hollow_check_event_wait(cudaEvent_t event) {
  return event->capture ? fail(cudaErrorCapturedEvent) : check_wait(false);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
  enum cudaStreamCaptureMode before = thread_mode;
  thread_mode = *mode, *mode = before;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  if (is_default(stream) || capture) return cudaErrorStreamCaptureUnsupported;
  capture = (uintptr_t)hollow_handle();
  has_failed = false, is_relaxed = mode == cudaStreamCaptureModeRelaxed;
  capturing_thread = pthread_self();
  joined_count = 0;
  join(stream);
  hollow_emit(BEGIN_CAPTURE, NULL, stream, capture, 0);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  if (!hollow_is_captured(stream)) return cudaErrorIllegalState;
  if (stream->place) return fail(cudaErrorStreamCaptureUnmatched);
  hollow_emit(END_CAPTURE, NULL, stream, capture, 0);
  cudaError_t status = has_failed ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
  for (int i = 0; i < joined_count && !status; i++)
    if (joined[0].launches[i] < joined[i].launches[i]) status = cudaErrorStreamCaptureUnjoined;
  *graph = status ? NULL : (cudaGraph_t)capture;
  capture = 0;
  return status;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
  *status = hollow_is_captured(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph, const cudaGraphNode_t **nodes,
                                     const cudaGraphEdgeData **edges, size_t *count) {
  hollow_put(id, capture, sizeof *id);
  hollow_put(graph, capture, sizeof *graph);
  hollow_put(nodes, 0, sizeof *nodes);
  hollow_put(edges, 0, sizeof *edges);
  hollow_put(count, 0, sizeof *count);
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
  hollow_put(nodes, (uintptr_t)graph, sizeof *nodes);
  *count = 1;  // torch warns about a graph with no nodes.
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *ready, cudaGraph_t graph, unsigned long long flags) {
  *ready = (cudaGraphExec_t)graph;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  hollow_capture_launch(stream);
  hollow_emit(REPLAY, NULL, stream, (uintptr_t)ready, 0);
  return cudaSuccess;
}
