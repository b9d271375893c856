// Enough of cuDNN for torch to take its cuDNN paths. Every plan exists and needs no workspace.
#include "hollow.h"

#include <cudnn.h>
#include <stdlib.h>
#include <string.h>

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion(void) { return CUDART_VERSION; }
void cudnnGetLastErrorString(char *message, size_t size) { *message = 0; }

cudnnStatus_t cudnnGetProperty(libraryPropertyType part, int *value) {
  *value = part == MAJOR_VERSION ? CUDNN_MAJOR : part == MINOR_VERSION ? CUDNN_MINOR : CUDNN_PATCHLEVEL;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *stream) {
  *stream = hollow_library_stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t handle, size_t *size) {
  *size = 1;  // torch requires a size above 0.
  return CUDNN_STATUS_SUCCESS;
}

// Convolutions and attention ask for engines. There is one, with no tuning options and no limits.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *values) {
  size_t number_size = type == CUDNN_TYPE_INT64 ? 8 : type == CUDNN_TYPE_INT32 ? 4 : 0;
  if (room) hollow_put(values, name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, number_size);
  if (count) *count = number_size || name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE;
  return CUDNN_STATUS_SUCCESS;
}

// torch asks where each weight of an RNN is in cuDNN's one flat buffer, and how large it is.
struct cudnnRNNStruct {
  int gates, directions, layers, input, hidden, projected, item_size;
  bool has_bias;
};
struct cudnnTensorStruct {
  int rows, columns;
};

#define OWNS(Thing, Type)                                                         \
  cudnnStatus_t cudnnCreate##Thing##Descriptor(Type *out) {                       \
    *out = calloc(1, sizeof **out);                                               \
    return *out ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_ALLOC_FAILED;               \
  }                                                                               \
  cudnnStatus_t cudnnDestroy##Thing##Descriptor(Type descriptor) {                \
    free(descriptor);                                                             \
    return CUDNN_STATUS_SUCCESS;                                                  \
  }
OWNS(RNN, cudnnRNNDescriptor_t)
OWNS(Tensor, cudnnTensorDescriptor_t)

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t rnn, cudnnRNNAlgo_t algorithm, cudnnRNNMode_t cell,
                                       cudnnRNNBiasMode_t bias, cudnnDirectionMode_t direction,
                                       cudnnRNNInputMode_t input_mode, cudnnDataType_t type, cudnnDataType_t precision,
                                       cudnnMathType_t math, int32_t input, int32_t hidden, int32_t projected,
                                       int32_t layers, cudnnDropoutDescriptor_t dropout, uint32_t flags) {
  *rnn = (struct cudnnRNNStruct){
      .gates = cell == CUDNN_LSTM ? 4 : cell == CUDNN_GRU ? 3 : 1,
      .directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1,
      .layers = layers,
      .input = input,
      .hidden = hidden,
      .projected = projected ? projected : hidden,
      .item_size = type == CUDNN_DATA_DOUBLE ? 8 : type == CUDNN_DATA_FLOAT ? 4 : 2,
      .has_bias = bias != CUDNN_RNN_NO_BIAS,
  };
  return CUDNN_STATUS_SUCCESS;
}

// A layer has a matrix for each gate's input, one for each gate's state, and maybe a projection.
static struct cudnnTensorStruct matrix(cudnnRNNDescriptor_t rnn, int layer, int number) {
  int input = layer < rnn->directions ? rnn->input : rnn->directions * rnn->projected;
  if (number < 2 * rnn->gates) return (struct cudnnTensorStruct){rnn->hidden, number < rnn->gates ? input : rnn->projected};
  return (struct cudnnTensorStruct){rnn->projected, rnn->projected == rnn->hidden ? 0 : rnn->hidden};
}

// The matrices of all layers come first, then the biases.
static size_t matrix_offset(cudnnRNNDescriptor_t rnn, int layer, int number) {
  size_t elements = 0;
  for (int each = 2 * rnn->gates + 1, i = 0; i < layer * each + number; i++) {
    struct cudnnTensorStruct shape = matrix(rnn, i / each, i % each);
    elements += (size_t)shape.rows * shape.columns;
  }
  return elements * rnn->item_size;
}

static size_t bias_offset(cudnnRNNDescriptor_t rnn, int layer, int number) {
  size_t elements = rnn->has_bias ? (size_t)(layer * 2 * rnn->gates + number) * rnn->hidden : 0;
  return matrix_offset(rnn, rnn->layers * rnn->directions, 0) + elements * rnn->item_size;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, size_t *size) {
  *size = bias_offset(rnn, rnn->layers * rnn->directions, 0);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, int32_t layer, size_t size,
                                      const void *buffer, int32_t number, cudnnTensorDescriptor_t matrix_shape,
                                      void **matrix_address, cudnnTensorDescriptor_t bias_shape, void **bias_address) {
  if (matrix_shape) *matrix_shape = matrix(rnn, layer, number);
  if (matrix_address) *matrix_address = (char *)buffer + matrix_offset(rnn, layer, number);
  if (bias_shape) *bias_shape = (struct cudnnTensorStruct){rnn->hidden, 1};
  if (bias_address) *bias_address = (char *)buffer + bias_offset(rnn, layer, number);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetTensorNdDescriptor(const cudnnTensorDescriptor_t shape, int room, cudnnDataType_t *type,
                                         int *count, int sizes[], int strides[]) {
  *count = 3;
  memcpy(sizes, (int[]){1, shape->rows, shape->columns}, 3 * sizeof(int));
  memcpy(strides, (int[]){shape->rows * shape->columns, shape->columns, 1}, 3 * sizeof(int));
  return CUDNN_STATUS_SUCCESS;
}
