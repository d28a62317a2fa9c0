#include "io/safetensors.h"

#include <Eigen/Core>
#include <nlohmann/json.hpp>

#include <bit>
#include <fstream>
#include <utility>

#include "base/errors.h"
#include "base/text_file.h"
#include "config/cli/json_text.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kLargestHeaderBytes = 100'000'000;  // the format's own limit
constexpr int64_t kLengthBytes = sizeof(uint64_t);

/// -1 if the shape is too large to count.
int64_t bytes_in(const TensorInfo& tensor) {
  int64_t bytes = element_bytes(tensor.dtype);
  for (const int64_t length : tensor.dims) {
    if (__builtin_mul_overflow(bytes, length, &bytes)) return -1;
  }
  return bytes;
}

/// Whether a key holds a list of whole numbers that are not negative as int64.
bool has_counts(const Json& entry, const char* key) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && std::in_range<int64_t>(item.get<uint64_t>());
  };
  return entry.contains(key) && entry[key].is_array() &&
         std::all_of(entry[key].begin(), entry[key].end(), is_count);
}

[[noreturn]] void damaged(const Path& path, const std::string& reason) {
  refuse("{} is not a whole safetensors file: {}; download or export it again", path.string(),
         reason);
}

template <class Stored>
std::vector<float> read_as(const SafetensorsReader& reader, const TensorInfo& tensor) {
  std::vector<Stored> stored(bytes_in(tensor) / sizeof(Stored));
  reader.read_bytes(tensor, 0, std::as_writable_bytes(std::span(stored)));
  std::vector<float> values(stored.size());
  std::ranges::transform(stored, values.begin(),
                         [](Stored value) { return static_cast<float>(value); });
  return values;
}

}  // namespace

int64_t element_bytes(std::string_view dtype) {
  if (dtype == "F64" || dtype == "I64" || dtype == "U64") return 8;
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16" || dtype == "I16" || dtype == "U16") return 2;
  return dtype == "I8" || dtype == "U8" || dtype == "BOOL" || dtype.starts_with("F8") ? 1 : 0;
}

SafetensorsReader::SafetensorsReader(Path path) : path_(std::move(path)) {
  require_readable(path_);
  const uint64_t file_bytes = std::filesystem::file_size(path_);
  std::ifstream file(path_, std::ios::binary);
  uint64_t header_bytes = 0;
  file.read(reinterpret_cast<char*>(&header_bytes), kLengthBytes);
  if (!file || header_bytes > kLargestHeaderBytes || header_bytes > file_bytes - kLengthBytes) {
    damaged(path_, "it does not start with the length of a header that it holds");
  }
  std::string text(header_bytes, ' ');
  file.read(text.data(), static_cast<std::streamsize>(header_bytes));
  Json header;
  try {
    header = parse_json(text);
  } catch (const InputError& error) {
    damaged(path_, fmt::format("its header is not a JSON object ({})", error.what()));
  }
  if (!header.is_object()) damaged(path_, "its header is not a JSON object");

  const auto data_start = static_cast<int64_t>(kLengthBytes + header_bytes);
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    const Json& entry = item.value();
    const std::string shown = excerpt(item.key());
    if (!entry.contains("dtype") || !entry["dtype"].is_string() || !has_counts(entry, "shape") ||
        !has_counts(entry, "data_offsets") || entry["data_offsets"].size() != 2) {
      damaged(path_, fmt::format("{} has no proper dtype, shape and data_offsets", shown));
    }
    TensorInfo tensor{item.key(), entry["dtype"].get<std::string>(),
                      entry["shape"].get<std::vector<int64_t>>()};
    const auto span = entry["data_offsets"].get<std::array<int64_t, 2>>();
    if (span[1] < span[0] || span[1] - span[0] != bytes_in(tensor)) {
      damaged(path_, fmt::format("the length of {} does not fit its shape and type", shown));
    }
    if (span[1] > static_cast<int64_t>(file_bytes) - data_start) {
      damaged(path_, fmt::format("it ends before {} does", shown));
    }
    tensor.first_byte = data_start + span[0];
    tensors_.push_back(std::move(tensor));
  }
}

const TensorInfo* SafetensorsReader::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(tensors_, name, std::less(), &TensorInfo::name);
  return found != tensors_.end() && found->name == name ? &*found : nullptr;
}

std::vector<float> SafetensorsReader::read(std::string_view name) const {
  const TensorInfo* tensor = find(name);
  if (tensor == nullptr) damaged(path_, fmt::format("it lacks {}", name));
  if (tensor->dtype == "F32") return read_as<float>(*this, *tensor);
  if (tensor->dtype == "F64") return read_as<double>(*this, *tensor);
  if (tensor->dtype == "F16") return read_as<Eigen::half>(*this, *tensor);
  if (tensor->dtype == "BF16") return read_as<Eigen::bfloat16>(*this, *tensor);
  refuse("{} holds {} as {}; convert it to F32, F16 or BF16", path_.string(), name, tensor->dtype);
}

void SafetensorsReader::read_bytes(const TensorInfo& tensor, int64_t first,
                                   std::span<std::byte> bytes) const {
  std::ifstream file(path_, std::ios::binary);
  file.seekg(tensor.first_byte + first)
      .read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  if (!file) damaged(path_, fmt::format("{} cannot be read", tensor.name));
}

void write_safetensors(const Path& path, const std::vector<TensorInfo>& tensors,
                       const std::function<void(const ByteSink&)>& write_data) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  int64_t data_bytes = 0;
  for (const TensorInfo& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.dtype},
                           {"shape", tensor.dims},
                           {"data_offsets", {data_bytes, data_bytes + bytes_in(tensor)}}};
    data_bytes += bytes_in(tensor);
  }
  std::string text = json_text(header);
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');

  replace_file(path, [&](const Path& temporary) {
    std::ofstream file(temporary, std::ios::binary);
    const int64_t header_bytes = std::ssize(text);
    file.write(reinterpret_cast<const char*>(&header_bytes), kLengthBytes) << text;
    write_data([&](std::span<const std::byte> bytes) {
      file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    });
    const bool complete = file.tellp() == kLengthBytes + header_bytes + data_bytes;
    file.close();
    if (!file || !complete) fail("cannot write all of {}: {}", path.string(), system_reason());
  });
}

}  // namespace isotrain
