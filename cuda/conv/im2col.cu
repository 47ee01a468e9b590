// im2col + cuBLAS: the patches are written out as a matrix, [groups][pixels][taps], which the library multiplies. That
// matrix is R * S times the size of x, so its traffic is the limit, and a large batch goes a few images at a time.
#include <algorithm>

#include "cuda/backend/cublas.h"
#include "cuda/conv/conv.h"
#include "cuda/conv/reach.h"
#include "cuda/gemm/partials.h"
#include "cuda/launch.h"

namespace pyconv::PYCONV_GPU {
namespace {

constexpr int64_t kChunkElements = 16 << 20;

// After the taps comes a column of ones, whose product with dy is the bias gradient.
struct Im2col {
  static constexpr int kThreads = 256;

  const float* x;
  float* patches;
  Pixels pixels;
  FilterTaps taps;
  Bounds bounds;
  Divisor pitch, rows;
  int first_pixel, count;

  PYCONV_DEVICE void operator()() const {
    const int index = blockIdx.x * kThreads + threadIdx.x;
    if (index >= count) return;
    int group = index;
    const int column = pitch.split(group), row = rows.split(group);
    const Cursor pixel = pixels.at(first_pixel + row), tap = taps.at(column);
    patches[index] = bounds.hold(pixel, tap) ? x[group * taps.channels.value + pixel.offset + tap.offset]
                                             : static_cast<float>(column == taps.size);
  }
};

// The reverse: each element of dx gathers the patches' entries that came from it.
struct Col2im {
  static constexpr int kThreads = 256;

  const float *patches, *addend;
  float* dx;
  Reach rows, columns;
  Divisor group_inputs, groups, width, height;
  int pitch, pixels, count;

  PYCONV_DEVICE void operator()() const {
    const int index = blockIdx.x * kThreads + threadIdx.x;
    if (index >= count) return;
    int n = index;
    const int c = group_inputs.split(n), group = groups.split(n), w = width.split(n), h = height.split(n);
    float sum = addend ? addend[index] : 0;
    for_readers(rows, columns, h, w, [&](int tap, int p, int q) {
      const int pixel = (n * rows.outputs + p) * columns.outputs + q;
      sum += patches[(group * pixels + pixel) * pitch + tap * group_inputs.value + c];
    });
    dx[index] = sum;
  }
};

// Scratch memory holds the library's workspace, the patches and the products.
class Im2colPlan {
 public:
  explicit Im2colPlan(const Conv& conv)
      : conv_(conv),
        cublas_(cublas_handle(conv.device)),
        s_(conv.shape),
        pitch_(ceil_div(conv.depth() + 1, 4) * 4),
        image_pixels_(conv.output_pixels().size / s_.N),
        chunk_images_(std::clamp<int64_t>(kChunkElements / image_elements(), 1, s_.N)),
        products_(conv.pass == ConvPass::Forward ? s_.N * image_pixels_ : conv.depth(), s_.group_outputs(), s_.groups,
                  conv.pass == ConvPass::WeightGrad ? ceil_div(s_.N, chunk_images_) : 1) {}

  int64_t image_elements() const { return s_.groups * image_pixels_ * pitch_; }
  size_t scratch_bytes() const {
    return products_offset() + (conv_.pass == ConvPass::InputGrad ? 0 : products_.bytes());
  }

  void operator()(const Frame& frame) const {
    char* scratch = static_cast<char*>(frame.scratch);
    float* patches = reinterpret_cast<float*>(scratch + kBlasWorkspaceBytes);
    Partials products = products_;
    products.data = reinterpret_cast<float*>(scratch + products_offset());
    const float *dy = frame.data<float>(conv_.output), *w = frame.data<float>(conv_.filter);
    const int64_t outputs = s_.group_outputs(), depth = conv_.depth(), group_stride = products.batch_stride();
    const auto multiply = [&](BlasMatrix a, BlasMatrix b, BlasMatrix c, int64_t rows, int64_t columns, int64_t sum) {
      multiply_with_cublas(frame, cublas_, {a, b, c, rows, columns, sum, s_.groups, conv_.tf32}, scratch);
    };

    for (int64_t image = 0; image < s_.N; image += chunk_images_) {
      const int64_t first = image * image_pixels_, pixels = std::min(chunk_images_, s_.N - image) * image_pixels_;
      if (conv_.pass == ConvPass::InputGrad) {
        multiply({dy + first * s_.K, s_.K, outputs}, {w, s_.K, outputs, true}, {patches, pitch_, pixels * pitch_},
                 pixels, depth, outputs);
        gather(frame, patches, image, pixels);
        continue;
      }
      unfold(frame, patches, first, pixels);
      if (conv_.pass == ConvPass::Forward) {
        multiply({patches, pitch_, pixels * pitch_}, {w, s_.K, outputs},
                 {products.data + first * products.pitch, products.pitch, group_stride}, pixels, outputs, depth);
      } else {
        multiply({patches, pitch_, pixels * pitch_, true}, {dy + first * s_.K, s_.K, outputs},
                 {products.data + image / chunk_images_ * products.split_stride(), products.pitch, group_stride},
                 depth + 1, outputs, pixels);
      }
    }
    if (conv_.pass == ConvPass::Forward) sum_partials(frame, products, conv_.forward_epilogue(frame));
    if (conv_.pass == ConvPass::WeightGrad) sum_partials(frame, products, conv_.weight_grad_epilogue(frame));
  }

 private:
  size_t products_offset() const {
    return kBlasWorkspaceBytes + ceil_div(chunk_images_ * image_elements() * sizeof(float), 256) * 256;
  }

  void unfold(const Frame& frame, float* patches, int64_t first, int64_t pixels) const {
    const int count = static_cast<int>(s_.groups * pixels * pitch_);
    launch(frame, ceil_div(count, Im2col::kThreads),
           Im2col{frame.data<float>(conv_.input), patches, conv_.output_pixels(), conv_.taps(), conv_.input_bounds(),
                  pitch_, pixels, static_cast<int>(first), count});
  }

  void gather(const Frame& frame, const float* patches, int64_t image, int64_t pixels) const {
    const int64_t image_size = s_.H * s_.W * s_.C, first = image * image_size;
    const int count = static_cast<int>(pixels / image_pixels_ * image_size);
    launch(frame, ceil_div(count, Col2im::kThreads),
           Col2im{patches, conv_.addend ? frame.data<float>(conv_.addend) + first : nullptr,
                  frame.data<float>(conv_.input) + first, Reach(s_.rows, s_.R, s_.P), Reach(s_.columns, s_.S, s_.Q),
                  s_.group_inputs(), s_.groups, s_.W, s_.H, static_cast<int>(pitch_), static_cast<int>(pixels), count});
  }

  Conv conv_;
  void* cublas_;
  ConvShape s_;
  int64_t pitch_, image_pixels_, chunk_images_;
  Partials products_;
};

}  // namespace

Launch plan_im2col(const Conv& conv, size_t& scratch_bytes) {
  const Im2colPlan plan(conv);
  if (plan.image_elements() >= kMaxElements) return {};
  scratch_bytes = plan.scratch_bytes();
  return plan;
}

}  // namespace pyconv::PYCONV_GPU
