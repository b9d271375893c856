// The few functions of cuBLAS and NCCL that must give a real answer, and helpers for the stubs.
#include "hollow.h"

#include <stdlib.h>
#include <string.h>

__thread void *hollow_library_stream;  // torch sets a handle's stream before each use.

void *hollow_handle(void) {
  static uintptr_t last = 0x10000;
  return (void *)__atomic_add_fetch(&last, 16, __ATOMIC_RELAXED);
}

// Fills an output argument, unless it is null or points to the device.
void hollow_put(void *out, uint64_t value, size_t size) {
  if (out && !hollow_on_device(out)) memcpy(out, &value, size);
}

int cublasGetMathMode(void *handle, int *mode) { return *mode = 0; }
int cublasGetPointerMode_v2(void *handle, int *mode) { return *mode = 0; }

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *found) {
  *found = 1;
  return 0;
}

struct communicator {
  int size, rank;
};
struct unique_id {
  char bytes[128];
};

int ncclGetUniqueId(struct unique_id *id) {
  memset(id, 0, sizeof *id);
  return 0;
}

int ncclCommInitRank(struct communicator **out, int size, struct unique_id id, int rank) {
  if (!(*out = malloc(sizeof **out))) abort();
  **out = (struct communicator){size, rank};
  return 0;
}

int ncclCommInitRankConfig(struct communicator **out, int size, struct unique_id id, int rank) {
  return ncclCommInitRank(out, size, id, rank);
}

int ncclCommInitRankScalable(struct communicator **out, int size, int rank) {
  return ncclCommInitRank(out, size, (struct unique_id){0}, rank);
}

// The size of a split communicator depends on the colors of other ranks, which are unknown here.
// So before each collective, Python sets the size of the group that it is for.
int hollow_group_size;
enum { SIZE_OF_THE_GROUP = -1 };

int ncclCommSplit(struct communicator *parent, int colour, int key, struct communicator **out) {
  *out = NULL;
  return colour < 0 ? 0 : ncclCommInitRankScalable(out, SIZE_OF_THE_GROUP, key);
}

int ncclCommCount(struct communicator *communicator, int *size) {
  if (communicator->size == SIZE_OF_THE_GROUP) communicator->size = hollow_group_size;
  *size = communicator->size;
  return 0;
}

int ncclCommUserRank(struct communicator *communicator, int *rank) {
  *rank = communicator->rank;
  return 0;
}

int ncclCommGetAsyncError(struct communicator *communicator, int *error) { return *error = 0; }

int ncclGetVersion(int *version) {
  *version = HOLLOW_NCCL_VERSION;
  return 0;
}
