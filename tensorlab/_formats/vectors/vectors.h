// What the header of a layer holds. Fields that a kernel does not use are zero.
#pragma once
#include <stdint.h>

typedef struct {
  const void *data;  // in C order; NULL if the layer has no such tensor
  int bytes;         // of one value: 1, 2, 4 or 8
  int rank;
  int shape[8];
} Tensor;

typedef enum {
  CONV,        // weight: output channel, height, width, input channel of its group
  DEPTHWISE,   // weight: 1, height, width, output channel
  TRANSPOSED,  // weight: as CONV
  DENSE,       // weight: output channel, input channel
  MATMUL,      // weight: the right-hand matrix
  ADD, SUB, MUL, AVERAGE_POOL, MAX_POOL, MEAN, SOFTMAX,
  RECTIFIER,   // RELU and its kin, PRELU, and QUANTIZE from one grid to another
  TABLE,       // any other activation: the output for each input code, from the lowest up
} Kernel;

// See `rescale` in check.c.
typedef enum { ROUND_DOUBLE, ROUND_SINGLE, ROUND_SHORT, ROUND_FLOAT } Rounding;

typedef struct {
  const char *name;
  Kernel kernel;
  Rounding rounding;

  Tensor input, other, weight, bias;  // images are batch, height, width, channel
  Tensor multiplier, shift, factor;   // factor = multiplier * 2^(shift - 31), in doubles
  Tensor table, inverse_table;
  Tensor accumulator, output;         // what is expected

  int input_zero_point, other_zero_point, weight_zero_point, output_zero_point;
  int output_min, output_max;  // the fused activation, or the limits of the type
  int filter_h, filter_w, stride_h, stride_w, dilation_h, dilation_w;
  int pad_top, pad_bottom, pad_left, pad_right;  // padding holds the input's zero point
  int adj_x, adj_y;                              // MATMUL: whether an operand is transposed
  int left_shift;                                // ADD and SUB: the inputs' gain before rescaling
  int count;                                     // MEAN: the values behind each output
} Layer;
