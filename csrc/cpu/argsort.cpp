// `argsort`, with whole rows for each thread. For the first few of a row of floats, one comparison dismisses a vector.
// Whole orders come from a radix sort, lowest byte first, which has no branch to mispredict; its stores are the limit.
// One place in the order needs only the entries that share its bytes, highest first.
#include <array>
#include <numeric>

#include "cpu/vectors.h"
#include "math/sort_call.h"
#include "parallel.h"

namespace pyconv::PYCONV_TARGET {
namespace {

constexpr int kFew = 32;
constexpr int64_t kShortestRadixSort = 48;  // shorter rows cost less than its tables

// A bit for each lane in which a comparison holds.
PYCONV_INLINE unsigned lane_bits(IVec holds) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(__m512i(holds));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(Vec(holds));
#else
  return (holds[0] & 1) | (holds[1] & 2) | (holds[2] & 4) | (holds[3] & 8);
#endif
}

void find_first_few(const float* row, int64_t length, int kept, bool descending, int64_t* positions) {
  NarrowEntry best[kFew];
  const auto insert = [&](int at, int64_t position) PYCONV_LOOP_BODY {
    const auto entry = NarrowEntry::load(row, DType::Float32, position, position, descending);
    if (position >= kept && best[at] < entry) return;
    for (; at > 0 && entry < best[at - 1]; --at) best[at] = best[at - 1];
    best[at] = entry;
  };
  for (int i = 0; i < kept; ++i) insert(i, i);
  const float sign = descending ? -1 : 1;
  float last = sign * row[best[kept - 1].position()];
  for_vectors(kept, length, [&](int64_t i, int lanes) PYCONV_LOOP_BODY {
    unsigned hopefuls = ~lane_bits(sign * load(row + i, lanes) >= last) & ((1u << lanes) - 1);
    if (!hopefuls) return;
    for (; hopefuls; hopefuls &= hopefuls - 1) insert(kept - 1, i + __builtin_ctz(hopefuls));
    last = sign * row[best[kept - 1].position()];
  });
  for (int i = 0; i < kept; ++i) positions[i] = best[i].position();
}

// Returns which of the two has the result.
template <class Entry>
const Entry* radix_sort(Entry* entries, Entry* spare, int64_t length) {
  std::array<uint32_t, 256> counts[Entry::kKeyBytes] = {};
  for (int64_t i = 0; i < length; ++i) {
    for (int digit = 0; digit < Entry::kKeyBytes; ++digit) ++counts[digit][entries[i].key_byte(digit)];
  }
  for (int digit = 0; digit < Entry::kKeyBytes; ++digit) {
    auto& next = counts[digit];
    if (next[entries[0].key_byte(digit)] == length) continue;  // as the upper bytes of most integers are
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0u);
    for (int64_t i = 0; i < length; ++i) spare[next[entries[i].key_byte(digit)]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

// The entry that sorting would put at `rank`. Overwrites the others.
template <class Entry>
Entry radix_select(Entry* entries, int64_t length, int64_t rank) {
  for (int digit = Entry::kKeyBytes - 1; digit >= 0 && length > 1; --digit) {
    uint32_t counts[256] = {};
    for (int64_t i = 0; i < length; ++i) ++counts[entries[i].key_byte(digit)];
    int byte = 0;
    while (rank >= counts[byte]) rank -= counts[byte++];
    int64_t kept = 0;
    for (int64_t i = 0; i < length; ++i) {
      const Entry entry = entries[kept] = entries[i];
      kept += entry.key_byte(digit) == byte;
    }
    length = kept;
  }
  return entries[rank];
}

template <class Entry>
Launch prepare_radix_sort(Call& call, const SortCall& sort) {
  const int threads = streaming_threads(8 * sort.x.size(), int(std::min<int64_t>(sort.rows, call.threads)));
  call.scratch_bytes = threads * 2 * sort.length * sizeof(Entry);
  return [=](const Frame& frame) {
    parallel(threads, [&](int thread, int count) {
      const int64_t length = sort.length;
      Entry* entries = static_cast<Entry*>(frame.scratch) + thread * 2 * length;
      const void* x = frame.data<void>(sort.x);
      const auto fill = [&, descending = sort.descending](int64_t row, DType dtype) PYCONV_LOOP_BODY {
        for (int64_t i = 0; i < length; ++i) entries[i] = Entry::load(x, dtype, row * length + i, i, descending);
      };
      const Range rows = share(sort.rows, thread, count);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        sort.x.dtype == DType::Float32 ? fill(row, DType::Float32) : fill(row, sort.x.dtype);  // a constant vectorizes
        int64_t* positions = frame.data<int64_t>(sort.indices) + row * sort.kept;
        if (sort.only_last) {
          positions[sort.kept - 1] = radix_select(entries, length, sort.kept - 1).position();
        } else {
          const Entry* sorted = radix_sort(entries, entries + length, length);
          std::transform(sorted, sorted + sort.kept, positions, [](Entry entry) { return entry.position(); });
        }
      }
    });
  };
}

Launch prepare_argsort(Call& call) {
  const SortCall sort(call);
  call.keep_denormals = true;
  if (sort.length >> 32 || 8 * sort.rows < call.threads) return {};  // the portable kernel shares out a row
  if (sort.kept <= kFew && sort.x.dtype == DType::Float32) {
    return [=](const Frame& frame) {
      parallel_for(sort.rows, 8192 / (sort.length + 64 * sort.kept), [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          find_first_few(frame.data<float>(sort.x) + row * sort.length, sort.length, int(sort.kept), sort.descending,
                         frame.data<int64_t>(sort.indices) + row * sort.kept);
        }
      });
    };
  }
  if (sort.kept <= kFew || sort.length < kShortestRadixSort) return {};
  return sort.narrow() ? prepare_radix_sort<NarrowEntry>(call, sort) : prepare_radix_sort<WideEntry>(call, sort);
}

}  // namespace

PYCONV_KERNEL(argsort, prepare_argsort);

}  // namespace pyconv::PYCONV_TARGET
