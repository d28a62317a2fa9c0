#include "data/lists/locator.h"

#include "base/text.h"
#include "base/text_file.h"
#include "data/image_files.h"

namespace isotrain::lists {

Locator::Locator(const Table& table, const std::string& image_root)
    : table_(table),
      root_(image_root.empty() ? table.file().parent_path() : Path(image_root)),
      is_root_given_(!image_root.empty()) {
  if (is_root_given_ && !is_folder(root_))
    refuse("--image-root {} is not a folder; check the path", image_root);
}

std::vector<std::string> Locator::files_for(const std::string& folder,
                                            const std::string& cell) const {
  if (cell.empty() || cell.find('\0') != std::string::npos) return {};
  const std::string name = Path(folder) / replace_all(cell, "\\", "/");
  if (is_file(root_ / name)) return {name};
  std::vector<std::string> files;
  if (is_named_as_image(name)) return files;
  for (const char* ending :
       {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".JPG", ".JPEG", ".PNG"}) {
    const auto is_this = [&](const std::string& file) {
      return is_same_file(root_ / file, root_ / (name + ending));
    };
    if (is_file(root_ / (name + ending)) && std::ranges::none_of(files, is_this))
      files.push_back(name + ending);
  }
  return files;
}

std::vector<std::string> Locator::folders_with(const std::string& cell, Split split) const {
  const auto forms_of = [](const std::vector<std::string>& names) {
    std::vector<std::string> forms;
    for (const std::string& name : names)
      forms.insert(forms.end(),
                   {name, name + "_images", fmt::format("{0}/{0}", name), name + "/images"});
    return forms;
  };
  // train.csv, or train_labels.csv, speaks of the folder train.
  const std::string stem = table_.file().stem();
  const std::string own = stem.substr(0, stem.find_first_of("_-"));
  const std::optional<Split> own_split = split_named(own);
  const std::array<std::vector<std::string>, 3> of_split{
      {{"train"}, {"val", "valid", "validation"}, {"test"}}};
  std::vector<std::vector<std::string>> kinds{{""}};
  if (!is_root_given_ || split != Split::Train)
    kinds.push_back(forms_of(of_split.at(static_cast<size_t>(split))));
  if (split == Split::Train && own_split) kinds.resize(1);
  if (!is_root_given_) {
    kinds.push_back(forms_of(own == stem ? std::vector{own} : std::vector{stem, own}));
    kinds.push_back({"images", "imgs", "img", "Images", "JPEGImages"});
    // Validation rows are often held out of the training folder.
    if (split == Split::Val || own_split == Split::Val) kinds.push_back(forms_of({"train"}));
  }
  for (std::vector<std::string>& folders : kinds) {
    std::erase_if(folders, [&](const std::string& folder) {
      return !is_folder(root_ / folder / ".") || files_for(folder, cell).empty();
    });
    if (!folders.empty()) return folders;
  }
  return {};
}

bool Locator::names_a_file(const std::string& cell) const {
  return std::ranges::any_of(std::array{Split::Train, Split::Val, Split::Test},
                             [&](Split split) { return !folders_with(cell, split).empty(); });
}

std::string Locator::locate(const CsvRow& row, size_t column, Split split) {
  const std::string& cell = row.cells[column];
  std::optional<std::string>& folder = folders_.at(static_cast<size_t>(split));
  if (!folder) {
    const std::vector<std::string> found = folders_with(cell, split);
    if (found.size() > 1)
      table_.reject(row, "{} is in both {} and {}; give one as --image-root", excerpt(cell),
                    found[0], found[1]);
    folder = found.empty() ? "" : found[0];
  }
  std::vector<std::string> files = files_for(*folder, cell);
  if (files.empty()) {
    table_.reject(row, "{} is not a file in {}; correct it, or see --image-root and --path-column",
                  excerpt(cell), (root_ / *folder / ".").lexically_normal().string());
  }
  if (files.size() > 1)
    table_.reject(row, "{} is both {} and {}; give its ending", excerpt(cell), excerpt(files[0]),
                  excerpt(files[1]));
  return std::move(files[0]);
}

std::vector<std::string> Locator::folders() const {
  std::vector<std::string> all;
  for (const auto& folder : folders_) {
    if (folder && !folder->empty() && std::ranges::count(all, *folder) == 0) all.push_back(*folder);
  }
  return all;
}

}  // namespace isotrain::lists
