#include "tools/check/tensor_verdict.h"

#include <nlohmann/json.hpp>

#include <numeric>

#include "base/stopping.h"
#include "base/text.h"
#include "base/text_file.h"
#include "config/cli/json_text.h"
#include "io/checkpoint_file.h"
#include "io/safetensors.h"
#include "tools/check/tensor_source.h"

namespace isotrain {

namespace {

constexpr int64_t kPieceElements = 1 << 18;
constexpr size_t kMostLines = 20;

/// Nothing if the two have the same type and bytes.
std::optional<TensorDifference> difference_of(const FiledTensor& reference,
                                              const FiledTensor& other) {
  const int64_t elements =
      std::reduce(reference.dims.begin(), reference.dims.end(), int64_t{1}, std::multiplies());
  const std::array tensors{&reference, &other};
  const std::array readers{reference.open(), other.open()};
  std::array<std::vector<std::byte>, 2> pieces;
  const auto all_pieces = [&](const auto& holds) {
    for (int64_t first = 0; first < elements; first += kPieceElements) {
      stop_if_asked();
      for (size_t side = 0; side < 2; ++side) {
        const int64_t size = element_bytes(tensors.at(side)->dtype);
        pieces.at(side).resize(std::min(kPieceElements, elements - first) * size);
        readers.at(side)(first * size, pieces.at(side));
      }
      if (!holds()) return false;
    }
    return true;
  };
  if (reference.dtype == other.dtype && all_pieces([&] { return pieces[0] == pieces[1]; }))
    return std::nullopt;
  TensorDifference difference;
  all_pieces([&] {
    difference.add({reference.dtype, pieces[0]}, {other.dtype, pieces[1]});
    return true;
  });
  return difference;
}

std::string words_of(const TensorDifference& difference) {
  if (difference.differing() == 0) return "has equal values";
  const double distance = difference.distance();
  return fmt::format(
      "differs in {} of {}{}: {}", difference.differing(),
      counted(difference.elements(), "element"),
      std::isfinite(distance) ? fmt::format(", by {:.1e} of its norm", distance) : "",
      difference.example());
}

}  // namespace

TensorVerdict::TensorVerdict(const std::vector<std::string>& operands, std::optional<double> rtol)
    : rtol_(rtol), reference_(operands.at(0)) {
  if (operands.size() < 2) refuse("one file cannot be compared; give two or more");
  for (size_t i = 1; i < operands.size(); ++i) {
    if (is_same_file(tensor_file_of(reference_), tensor_file_of(operands[i])))
      refuse("{} and {} are one file, so nothing would be compared; give two", reference_,
             operands[i]);
    compare(files_.emplace_back(File{operands[i]}));
  }
}

void TensorVerdict::compare(File& file) const {
  const Path first = tensor_file_of(reference_);
  const Path second = tensor_file_of(file.name);
  const bool with_state = is_checkpoint(first) && is_checkpoint(second);
  std::map<std::string, FiledTensor> expected = list_tensors(first, with_state);
  std::map<std::string, FiledTensor> found = list_tensors(second, with_state);
  // An export has these counters for PyTorch's sake, and a checkpoint has none.
  for (auto* tensors : {&expected, &found}) {
    if (is_checkpoint(first) != is_checkpoint(second))
      std::erase_if(*tensors, [](const auto& entry) {
        return entry.first.ends_with(".num_batches_tracked");
      });
  }
  if (expected.empty() && found.empty())
    refuse("{} and {} have no tensors, so nothing would be compared", reference_, file.name);
  std::vector<Finding>& findings = file.findings;
  for (const auto& [name, tensor] : expected) {
    const auto entry = found.extract(name);
    if (entry.empty()) {
      findings.push_back({name, "missing", "is only in " + reference_});
      continue;
    }
    const FiledTensor& other = entry.mapped();
    if (tensor.dims != other.dims) {
      findings.push_back(
          {name, "shape",
           fmt::format("has the shape [{}] against [{}]", join_numbers(tensor.dims, ", "),
                       join_numbers(other.dims, ", "))});
    } else if (const auto difference = difference_of(tensor, other);
               difference && tensor.dtype != other.dtype) {
      findings.push_back({name, "type",
                          fmt::format("has the type {} against {}, and {}", excerpt(tensor.dtype),
                                      excerpt(other.dtype), words_of(*difference)),
                          difference});
    } else if (difference) {
      findings.push_back({name, "values", words_of(*difference), difference,
                          rtol_ && difference->distance() <= *rtol_});
    }
  }
  for (const auto& entry : found)
    findings.push_back({entry.first, "extra", "is only in " + file.name});
  file.tensors = std::ssize(expected) + std::ssize(found);
  // Within that, a checkpoint's weights come before its state.
  std::stable_sort(findings.begin(), findings.end(), [&](const Finding& a, const Finding& b) {
    const auto place = [&](const Finding& each) {
      return std::pair(each.is_close, with_state && each.tensor.find('/') != std::string::npos);
    };
    return place(a) < place(b);
  });
}

const char* TensorVerdict::File::result() const {
  if (findings.empty()) return "identical";
  return agrees() ? "close" : "different";
}

std::string TensorVerdict::File::summary() const {
  if (findings.empty())
    return fmt::format("identical, bit for bit, in {}", counted(tensors, "tensor"));
  const int64_t close = std::ranges::count(findings, true, &Finding::is_close);
  const Finding furthest = std::ranges::max(
      findings, {}, [](const Finding& each) { return each.values ? each.values->distance() : 0; });
  std::string text = agrees() ? fmt::format("within --rtol in {}, but {} not bit for bit",
                                            counted(tensors, "tensor"), close)
                              : fmt::format("different in {} of {}", std::ssize(findings) - close,
                                            counted(tensors, "tensor"));
  if (furthest.values && furthest.values->distance() > 0)
    text += fmt::format("; the furthest is {}, by {:.1e} of its norm", excerpt(furthest.tensor),
                        furthest.values->distance());
  return text;
}

bool TensorVerdict::identical() const {
  return std::ranges::all_of(files_, [](const File& file) { return file.findings.empty(); });
}

bool TensorVerdict::agree() const { return std::ranges::all_of(files_, &File::agrees); }

std::string TensorVerdict::text() const {
  std::string text;
  for (const File& file : files_) {
    text += fmt::format("{} against {}: {}\n", reference_, file.name, file.summary());
    // Each kind has lines of its own, so that many of one kind hide no other.
    std::map<std::string_view, size_t> lines;
    size_t left_out = 0;
    for (const Finding& finding : file.findings) {
      if (finding.is_close) break;
      if (++lines[finding.kind] > kMostLines) {
        ++left_out;
      } else {
        text += fmt::format("  {} {}\n", excerpt(finding.tensor), finding.words);
      }
    }
    if (left_out > 0) text += fmt::format("  and {} more, which --json lists\n", left_out);
  }
  return text;
}

std::string TensorVerdict::json() const {
  using Json = nlohmann::ordered_json;
  Json runs = Json::array({{{"name", reference_}, {"result", "reference"}}});
  for (const File& file : files_) {
    Json entry{{"name", file.name},
               {"result", file.result()},
               {"detail", file.summary()},
               {"tensors", file.tensors},
               {"differences", Json::array()}};
    if (!file.agrees()) entry["parted"] = {{"tensor", file.findings[0].tensor}};
    for (const Finding& finding : file.findings) {
      Json& each = entry["differences"].emplace_back(Json{{"tensor", finding.tensor},
                                                          {"kind", finding.kind},
                                                          {"detail", finding.words},
                                                          {"close", finding.is_close}});
      if (!finding.values) continue;
      each.update({{"elements", finding.values->elements()},
                   {"differing", finding.values->differing()},
                   {"distance", finding.values->distance()}});
    }
    runs.push_back(std::move(entry));
  }
  return lenient_json_text(Json{{"identical", identical()}, {"agree", agree()}, {"runs", runs}},
                           2) +
         '\n';
}

}  // namespace isotrain
