// Computes each layer from its header, and compares with the expected values.
//
//   cc -std=c99 -Wall -Werror *.c -o check && ./check
//
// It is written to be read, not to be fast. To test a kernel of your own, call it in `check_layer`.
// As in TFLite, >> on a negative number is taken to round down.

#include <stdio.h>
#include <stdlib.h>

#include "layers.h"

// Tensors

static int64_t at(const Tensor *t, long i) {
  switch (t->bytes) {
    case 1: return ((const int8_t *)t->data)[i];
    case 2: return ((const int16_t *)t->data)[i];
    case 4: return ((const int32_t *)t->data)[i];
    default: return ((const int64_t *)t->data)[i];
  }
}

// The size of an axis, counted from the last, which is 1. Missing axes have size 1.
static int from_end(const Tensor *t, int axis) {
  return axis <= t->rank ? t->shape[t->rank - axis] : 1;
}

static long count_of(const Tensor *t) {
  long count = 1;
  for (int axis = 0; axis < t->rank; axis++) count *= t->shape[axis];
  return count;
}

// Where position i of `large` lies in `small`, which is broadcast to it. Both positions leave out
// the last `skipped` axes.
static long broadcast(const Tensor *small, const Tensor *large, long i, int skipped) {
  long position = 0, stride = 1;
  for (int axis = 1 + skipped; axis <= large->rank; axis++) {
    position += i % from_end(large, axis) % from_end(small, axis) * stride;
    stride *= from_end(small, axis);
    i /= from_end(large, axis);
  }
  return position;
}

static int64_t input(const Layer *l, long i) { return at(&l->input, i) - l->input_zero_point; }
static int64_t weight(const Layer *l, long i) { return at(&l->weight, i) - l->weight_zero_point; }

// The two operands of output i.
static int64_t left(const Layer *l, long i) {
  return input(l, broadcast(&l->input, &l->output, i, 0));
}
static int64_t right(const Layer *l, long i) {
  return at(&l->other, broadcast(&l->other, &l->output, i, 0)) - l->other_zero_point;
}

// Fixed point

static int64_t power(int bits) { return (int64_t)1 << bits; }

static int64_t clamp(int64_t x, int64_t low, int64_t high) {
  return x < low ? low : x > high ? high : x;
}

// x / 2^bits, with halves rounded up.
static int64_t round_up(int64_t x, int bits) { return (x + power(bits) / 2) >> bits; }

// x / divisor, with halves rounded away from zero.
static int64_t round_away(int64_t x, int64_t divisor) {
  return (x < 0 ? x - divisor / 2 : x + divisor / 2) / divisor;
}

// x times the layer's factor number n.
static int64_t rescale(const Layer *l, int64_t x, long n) {
  int64_t multiplier = at(&l->multiplier, n);
  int shift = (int)at(&l->shift, n);
  switch (l->rounding) {
    case ROUND_SINGLE:
      return round_up(x * multiplier, 31 - shift);
    case ROUND_SHORT:  // sums of 64 bits leave room for a multiplier of only 16
      return round_up(x * clamp(round_up(multiplier, 16), INT16_MIN, INT16_MAX), 15 - shift);
    case ROUND_FLOAT: {
      double product = (double)x * ((const double *)l->factor.data)[n];
      return (int64_t)(product < 0 ? product - 0.5 : product + 0.5);
    }
    default:
      if (shift > 0) return round_up(x * power(shift) * multiplier, 31);
      return round_away(round_up(x * multiplier, 31), power(-shift));
  }
}

// Windows

// The input's row or column that a tap of the filter gives to the output's, or -1.
static int source(const Layer *l, int place, int tap, int stride, int dilation, int pad, int size) {
  int found = place * stride + tap * dilation - pad;
  if (l->kernel == TRANSPOSED) {
    if ((place + pad - tap) % stride) return -1;
    found = (place + pad - tap) / stride;
  }
  return found < size ? found : -1;
}

// Where the channels of the pixel under a tap start, for output i. Negative for padding.
static long pixel(const Layer *l, long i, int tap) {
  const int *in = l->input.shape, *out = l->output.shape;
  long place = i / out[3], batch = place / out[2] / out[1];
  int y = source(l, place / out[2] % out[1], tap / l->filter_w, l->stride_h, l->dilation_h,
                 l->pad_top, in[1]);
  int x = source(l, place % out[2], tap % l->filter_w, l->stride_w, l->dilation_w, l->pad_left,
                 in[2]);
  return y < 0 || x < 0 ? -1 : ((batch * in[1] + y) * in[2] + x) * in[3];
}

// Sums of products, for output i

static int64_t convolution(const Layer *l, long i) {
  int channels = l->output.shape[3], channel = i % channels, taps = l->filter_h * l->filter_w;
  int depth = l->kernel == DEPTHWISE ? 1 : l->weight.shape[3];
  int group = channel / (channels / (l->input.shape[3] / depth));
  int64_t sum = 0;
  for (int tap = 0; tap < taps; tap++) {
    long x = pixel(l, i, tap);
    long w = l->kernel == DEPTHWISE ? tap * channels + channel : ((long)channel * taps + tap) * depth;
    for (int k = 0; x >= 0 && k < depth; k++) sum += input(l, x + group * depth + k) * weight(l, w + k);
  }
  return sum;
}

static int64_t dense(const Layer *l, long i) {
  long channels = l->weight.shape[0], depth = l->weight.shape[1];
  int64_t sum = 0;
  for (long k = 0; k < depth; k++)
    sum += input(l, i / channels * depth + k) * weight(l, i % channels * depth + k);
  return sum;
}

static int64_t matrix_product(const Layer *l, long i) {
  long rows = from_end(&l->output, 2), columns = from_end(&l->output, 1);
  long depth = from_end(&l->input, l->adj_x ? 2 : 1);
  long batch = i / columns / rows, row = i / columns % rows, column = i % columns;
  long x = broadcast(&l->input, &l->output, batch, 2) * rows * depth;
  long w = broadcast(&l->weight, &l->output, batch, 2) * columns * depth;
  int64_t sum = 0;
  for (long k = 0; k < depth; k++)
    sum += input(l, x + (l->adj_x ? k * rows + row : row * depth + k)) *
           weight(l, w + (l->adj_y ? column * depth + k : k * columns + column));
  return sum;
}

static int64_t accumulate(const Layer *l, long i) {
  int64_t bias = l->bias.data ? at(&l->bias, i % count_of(&l->bias)) : 0;
  if (l->kernel == DENSE) return bias + dense(l, i);
  return bias + (l->kernel == MATMUL ? matrix_product(l, i) : convolution(l, i));
}

// The other kernels. Each gives output i before its zero point and its clamp.

static int64_t add(const Layer *l, long i) {
  int64_t a = rescale(l, left(l, i) * power(l->left_shift), 0);
  int64_t b = rescale(l, right(l, i) * power(l->left_shift), 1);
  return rescale(l, l->kernel == SUB ? a - b : a + b, 2);
}

static int64_t pool(const Layer *l, long i) {
  int64_t sum = 0, count = 0, largest = INT32_MIN;
  for (int tap = 0; tap < l->filter_h * l->filter_w; tap++) {
    long x = pixel(l, i, tap);
    if (x < 0) continue;
    int64_t code = at(&l->input, x + i % l->output.shape[3]);
    sum += code;
    count++;
    if (code > largest) largest = code;
  }
  return l->kernel == MAX_POOL ? largest : round_away(sum, count);
}

// The output has size 1 along the axes that are averaged. The multiplier includes 1 / count.
static int64_t mean(const Layer *l, long i) {
  int64_t sum = 0;
  for (long k = 0; k < l->count; k++) {
    long position = 0, stride = 1, kept = i, averaged = k;
    for (int axis = 1; axis <= l->input.rank; axis++) {
      long size = from_end(&l->input, axis), *rest = from_end(&l->output, axis) == 1 ? &averaged : &kept;
      position += *rest % size * stride;
      *rest /= size;
      stride *= size;
    }
    sum += input(l, position);
  }
  return rescale(l, sum, 0);
}

static int64_t rectifier(const Layer *l, long i) {
  int64_t x = left(l, i), slope = l->other.data ? right(l, i) : 1;
  return x >= 0 ? rescale(l, x, 0) : rescale(l, x * slope, l->multiplier.shape[0] - 1);
}

// A table of 513 entries, interpolated over all of int16.
static int64_t interpolate(const Tensor *table, int64_t x) {
  x = clamp(x, INT16_MIN, INT16_MAX);
  int64_t base = at(table, 256 + (x >> 7)), next = at(table, 257 + (x >> 7));
  return base + round_up((next - base) * (x & 127), 7);
}

// exp of a code's distance below the largest of its row: Q31 for int8, Q15 for int16.
static int64_t exponential(const Layer *l, int64_t distance) {
  if (l->input.bytes == 1) return at(&l->table, distance);
  return interpolate(&l->table, rescale(l, -distance, 0) + INT16_MAX);
}

// 1 / x in Q31, for x from 1 to 2 in Q30, by three steps of Newton's method.
static int64_t inverse(int64_t x) {
  int64_t guess = 1515870810 + round_up(x * -1010580540, 31);  // 48/17 - 32/17 * x/2, in Q29
  for (int step = 0; step < 3; step++)
    guess += 4 * round_up(guess * (power(29) - round_up(x * guess, 31)), 31);
  return clamp(2 * guess, 0, INT32_MAX);
}

static int64_t softmax(const Layer *l, long i) {
  static int64_t largest, total;  // of the row, whose outputs are asked for in order
  long depth = from_end(&l->input, 1);
  if (i % depth == 0) {
    largest = INT32_MIN;
    total = 0;
    for (long k = i; k < i + depth; k++) largest = clamp(at(&l->input, k), largest, INT32_MAX);
    for (long k = i; k < i + depth; k++)
      total += round_up(exponential(l, largest - at(&l->input, k)), l->input.bytes == 1 ? 12 : 0);
  }
  int headroom = 0;  // the leading zeros of the total, in 32 bits
  while (total << headroom < power(31)) headroom++;
  int64_t own = exponential(l, largest - at(&l->input, i));
  if (l->input.bytes == 1) {
    int64_t share = round_up(own * inverse((total << headroom) >> 1), 31);
    return round_up(share, 43 - headroom - 8 * l->output.bytes);
  }
  int64_t mantissa = round_up(total << (headroom - 1), 14) - 3 * power(15);
  return round_up(own * interpolate(&l->inverse_table, mantissa), 31 - headroom);
}

// Checking

static long differs(const Layer *l, const char *what, const Tensor *expected, long i, int64_t got,
                    long so_far) {
  if (got == at(expected, i)) return 0;
  if (!so_far)
    printf("%s: %s[%ld] is %lld, expected %lld\n", l->name, what, i, (long long)got,
           (long long)at(expected, i));
  return 1;
}

// Returns the number of wrong values.
static long check_layer(const Layer *l) {
  long wrong = 0;
  for (long i = 0; i < count_of(&l->output); i++) {
    int64_t y;
    switch (l->kernel) {
      case ADD: case SUB: y = add(l, i); break;
      case MUL: y = rescale(l, left(l, i) * right(l, i), 0); break;
      case AVERAGE_POOL: case MAX_POOL: y = pool(l, i); break;
      case MEAN: y = mean(l, i); break;
      case SOFTMAX: y = softmax(l, i); break;
      case RECTIFIER: y = rectifier(l, i); break;
      case TABLE: y = at(&l->table, at(&l->input, i) + l->table.shape[0] / 2); break;
      default:
        y = accumulate(l, i);
        wrong += differs(l, "accumulator", &l->accumulator, i, y, wrong);
        y = rescale(l, y, i % from_end(&l->output, 1));
    }
    y = clamp(y + l->output_zero_point, l->output_min, l->output_max);
    wrong += differs(l, "output", &l->output, i, y, wrong);
  }
  return wrong;
}

int main(void) {
  int count = sizeof layers / sizeof *layers, failed = 0;
  for (int n = 0; n < count; n++) {
    long wrong = check_layer(layers[n]);
    if (wrong) printf("%s: %ld wrong values\n", layers[n]->name, wrong);
    failed += wrong > 0;
  }
  printf("%d of %d layers match\n", count - failed, count);
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
