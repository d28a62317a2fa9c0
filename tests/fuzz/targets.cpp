#include "tests/fuzz/targets.h"

#include <array>
#include <cmath>
#include <fstream>

#include "base/csv.h"
#include "base/duration.h"
#include "base/errors.h"
#include "base/shell_words.h"
#include "compiler/schedule.h"
#include "config/cli/json_text.h"
#include "config/cli/option.h"
#include "config/rand_augment.h"
#include "data/cifar.h"
#include "data/decode.h"
#include "data/idx.h"
#include "data/image_folder.h"
#include "data/lists/image_list.h"
#include "data/pickle.h"
#include "data/shard_names.h"
#include "data/shards.h"
#include "io/safetensors.h"
#include "models/file/model_graph.h"
#include "tests/harness/files.h"

namespace isotrain {
namespace {

/// Not `TempFolder::write`, which waits for the disk.
Path write(const TempFolder& folder, const char* name, std::string_view bytes) {
  std::ofstream(folder / name, std::ios::binary) << bytes;
  return folder / name;
}

void expect(bool holds, const char* claim) {
  if (!holds) fail("it does not hold that {}", claim);
}

void read_all(const Dataset& data, int classes) {
  expect(data.size() > 0, "a split has samples");
  for (int64_t i = 0; i < data.size(); ++i) {
    expect(std::ssize(data.read(i).pixels) == data.shape().elements(), "an image fills its shape");
    expect(data.label(i) >= 0 && data.label(i) < classes, "a label is a class");
  }
}

/// The first byte is the length of the file of labels, which comes before the file of images.
void idx(std::string_view bytes) {
  const TempFolder folder;
  const size_t labels = bytes.empty() ? 0 : static_cast<uint8_t>(bytes[0]);
  if (labels >= bytes.size()) refuse("there are no images");
  write(folder, "labels", bytes.substr(1, labels));
  read_all(read_idx(write(folder, "images", bytes.substr(1 + labels))), 1 << 20);
}

/// The first byte says which file the rest is.
void cifar(std::string_view bytes) {
  constexpr std::array kNames{"train.bin", "train", "cifar-100-python.tar.gz", "meta"};
  const TempFolder folder;
  if (bytes.empty()) refuse("there is no file");
  const size_t kind = static_cast<uint8_t>(bytes[0]) % kNames.size();
  write(folder, kNames.at(kind), bytes.substr(1));
  if (kNames.at(kind) == std::string_view("meta")) {
    using namespace std::string_literals;
    write(folder, "train",
          "\x80\x02}(U\x06labels]K\x01"
          "aU\x04"
          "datacnumpy\n_frombuffer\n(T\x00\x0c\x00\x00"s +
              std::string(3072, '\0') + "NK\x01M\x00\x0c\x86NtRu."s);
  }
  const Data data = open_cifar(folder.path()).value_or(Data{});
  expect(data.train != nullptr, "a file with one of CIFAR's names is read or refused");
  read_all(*data.train, data.classes);
}

void annotations(std::string_view bytes) {
  for (const Annotation& line : parse_annotations(bytes))
    expect(!line.file.empty() && !line.class_name.empty(), "a line has a file and a class");
}

/// The bytes follow the "BM" of a file. Sides are kept below 256, or memory would be the limit.
void bmp(std::string_view bytes) {
  std::vector<uint8_t> file{'B', 'M'};
  file.insert(file.end(), bytes.begin(), bytes.end());
  for (const size_t at : {19, 21}) {
    if (at < file.size()) file[at] = 0;
  }
  if (file.size() > 25 && file[14] != 12) {
    file[20] = 0;
    file[23] = file[24] = file[25] = file[25] >= 0x80 ? 0xFF : 0;
  }
  const Image image = decode_bmp(file);
  expect(std::ssize(image.pixels) == image.shape.elements(), "an image fills its shape");
}

void command(std::string_view bytes) {
  const std::vector<std::string> words = shell_words(bytes);
  std::string quoted;
  for (const std::string& word : words) quoted += shell_quoted(word) + ' ';
  expect(shell_words(quoted) == words, "quoted words are read back");
}

void csv(std::string_view bytes) {
  int64_t line = 0;
  for (const CsvRow& row : parse_csv(bytes)) {
    expect(!row.cells.empty() && !row.cells.back().empty(), "a row ends with a cell");
    expect(std::exchange(line, row.line) < row.line, "each row starts on a later line");
  }
}

void policy(std::string_view bytes) {
  const RandAugment parsed = parse_rand_augment(bytes);
  expect(parsed.magnitude >= 0 && parsed.layers >= 0 && parsed.probability <= 1,
         "a policy is in range");
}

void shard_range(std::string_view bytes) {
  expect(!expand_braces(std::string(bytes)).empty(), "a pattern names a file");
}

void require_labels_are_classes(const Data& data, int classes) {
  expect(data.train || data.eval, "it has samples");
  for (const DatasetPtr& split : {data.train, data.eval}) {
    for (int64_t i = 0; split && i < split->size(); ++i) {
      for (const int label : split->labels(i))
        expect(label >= 0 && label < classes, "a label is a class");
    }
  }
}

void tar(std::string_view bytes) {
  const TempFolder folder;
  const std::optional<Data> data = open_shards(write(folder, "shard.tar", bytes), {});
  if (!data) refuse("it has no sample");
  require_labels_are_classes(*data, kMostClasses);
}

/// The first byte says whether the loss is the binary one. Its paths may name a.png and
/// train/b.jpg.
void list(std::string_view bytes) {
  static const TempFolder kFolder;
  if (bytes.empty()) refuse("there is no file");
  std::filesystem::create_directory(kFolder / "train");
  for (const char* name : {"a.png", "train/b.jpg"}) write(kFolder, name, "");
  Job job;
  job.data = write(kFolder, "train.csv", bytes.substr(1));
  job.bce_loss = bytes[0] == 'b';
  const Data data = open_image_list(job.data, job);
  require_labels_are_classes(data, data.classes);
}

void glob_list(std::string_view bytes) {
  const std::vector<std::string> patterns = globs().parse(bytes);
  const std::string recorded = join(patterns, ",");
  expect(globs().parse(recorded) == patterns, "globs are read back as a log holds them");
}

void pickle(std::string_view bytes) {
  constexpr int64_t kColumns = 3;
  const Pickle parsed(bytes);
  if (parsed.has("labels")) parsed.integers("labels");
  if (parsed.has("names")) parsed.strings("names");
  expect(parsed.matrix("data", kColumns).size() % kColumns == 0, "a matrix has whole rows");
}

void safetensors(std::string_view bytes) {
  const TempFolder folder;
  const SafetensorsReader file(write(folder, "model.safetensors", bytes));
  for (const TensorInfo& tensor : file.tensors()) {
    uint64_t elements = 1;
    for (const int64_t length : tensor.dims) elements *= length;
    expect(file.find(tensor.name) == &tensor, "a tensor is found by its name");
    expect(file.read(tensor.name).size() == elements, "a tensor fills its shape");
  }
}

/// Nothing is allocated for a model's weights, however many they are.
void model(std::string_view bytes) {
  const auto read = [](std::string_view text) {
    JsonSettings file("the model", parse_json(text));
    return read_model_file(file).graph;
  };
  const auto graph = read(bytes);
  try {
    expect(read(graph->text())->text() == graph->text(), "a model is read back as it is written");
    const auto sliced = [&](Builder& b, ValueId x) {
      return graph->apply(b, b.begin_block("", x));
    };
    expect(build_network(sliced, graph->input(), {.max_tp = 4},
                         graph->has_loss() ? Loss::Custom : Loss::CrossEntropy)
                   .weights() == graph->network().weights(),
           "slices have all weights");
  } catch (const InputError& error) {
    fail("a model that was taken is refused: {}", error.what());
  }
}

void layout(std::string_view bytes) {
  const Layout parsed = parse_layout(bytes);
  const std::string text = to_string(parsed);
  try {
    expect(to_string(parse_layout(text)) == text, "a layout is read back as it is printed");
  } catch (const InputError& error) {
    fail("a printed layout is refused: {}", error.what());
  }
}

void duration(std::string_view bytes) {
  const double seconds = parse_duration(bytes);
  expect(seconds > 0 && std::isfinite(seconds), "a time is positive");
}

/// The first byte is the number of stages, as a digit.
void schedule(std::string_view bytes) {
  const TempFolder folder;
  if (bytes.empty()) refuse("there is no file");
  Layout layout;
  layout.pp = static_cast<uint8_t>(bytes[0]) % 16;
  if (layout.pp == 0) refuse("there is no stage");
  layout.schedule = {PipelineSchedule::Kind::File, write(folder, "order.csv", bytes.substr(1))};
  const Schedule parsed = read_schedule(layout);
  for (const int stage : parsed.stage_of_chunk)
    expect(stage >= 0 && stage < layout.pp, "each chunk is on a stage");
  write(folder, "order.csv", to_csv(parsed));
  expect(read_schedule(layout).orders == parsed.orders, "a schedule is read back as it is printed");
}

}  // namespace

const std::map<std::string, FuzzTarget>& fuzz_targets() {
  static const std::map<std::string, FuzzTarget> kTargets{{"annotations", annotations},
                                                          {"bmp", bmp},
                                                          {"cifar", cifar},
                                                          {"command", command},
                                                          {"duration", duration},
                                                          {"globs", glob_list},
                                                          {"idx", idx},
                                                          {"layout", layout},
                                                          {"pickle", pickle},
                                                          {"safetensors", safetensors},
                                                          {"schedule", schedule},
                                                          {"csv", csv},
                                                          {"policy", policy},
                                                          {"shards", shard_range},
                                                          {"model", model},
                                                          {"list", list},
                                                          {"tar", tar}};
  return kTargets;
}

}  // namespace isotrain
