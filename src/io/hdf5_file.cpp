#include "io/hdf5_file.h"

#include <hdf5.h>

#include <array>
#include <cerrno>
#include <memory>
#include <mutex>
#include <utility>

#include "base/errors.h"

namespace isotrain {
namespace {

constexpr hsize_t kChunkElements = 1 << 18;
constexpr hssize_t kLongestColumn = hssize_t{1} << 31;

/// Owns an HDF5 identifier of any kind.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(id) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }

  hid_t operator*() const { return id_; }

 private:
  hid_t id_;
};

template <class T>
hid_t native_type() {
  if constexpr (std::is_same_v<T, float>) return H5T_NATIVE_FLOAT;
  if constexpr (std::is_same_v<T, double>) return H5T_NATIVE_DOUBLE;
  return std::is_signed_v<T> ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64;
}

hid_t new_text_type(H5T_cset_t encoding) {
  const hid_t type = H5Tcopy(H5T_C_S1);
  H5Tset_size(type, H5T_VARIABLE);
  H5Tset_cset(type, encoding);
  return type;
}

herr_t write_attribute(hid_t file, const char* name, hid_t type, const void* value) {
  const Handle scalar(H5Screate(H5S_SCALAR));
  const Handle attribute(H5Acreate2(file, name, type, *scalar, H5P_DEFAULT, H5P_DEFAULT));
  return H5Awrite(*attribute, type, value);
}

herr_t read_scalar(hid_t attribute, hid_t type, void* value) {
  const Handle space(H5Aget_space(attribute));
  return H5Sget_simple_extent_npoints(*space) == 1 ? H5Aread(attribute, type, value) : -1;
}

/// Not every build of the library is safe for threads. Failures are reported as exceptions, so it
/// should not print its own account; and at exit it should not try again to close a file that
/// failed.
std::unique_lock<std::recursive_mutex> enter_library() {
  static std::recursive_mutex mutex;
  std::unique_lock lock(mutex);
  H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  errno = 0;
  return lock;
}

/// Files are replaced whole and never changed, and cluster file systems often have no locks.
hid_t new_unlocked_access() {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_file_locking(access, false, true);
  return access;
}

}  // namespace

template <class Result>
Result Hdf5File::checked(Result result, std::string_view object) const {
  if (result >= 0) return result;
  if (remedy_.empty())
    fail("cannot write {} of {}: {}", object, path_,
         errno == 0 ? "HDF5 gives no reason" : system_reason());
  refuse("{} is damaged, or lacks {}; {}", path_, object, remedy_);
}

Hdf5File Hdf5File::in_memory() {
  const auto lock = enter_library();

  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_fapl_core(*access, 1 << 16, false);
  const hid_t id = H5Fcreate("isotrain in memory", H5F_ACC_TRUNC, H5P_DEFAULT, *access);
  if (id < 0) fail("HDF5 could not create a file");
  return {id, "a file in memory", ""};
}

Hdf5File Hdf5File::create(const Path& path, int64_t user_block_bytes) {
  const auto lock = enter_library();
  const Handle creation(H5Pcreate(H5P_FILE_CREATE));
  H5Pset_userblock(*creation, user_block_bytes);
  const hid_t id =
      H5Fcreate(path.c_str(), H5F_ACC_TRUNC, *creation, *Handle(new_unlocked_access()));
  if (id < 0) fail("cannot create {}: {}", path.string(), system_reason());
  return {id, path.string(), ""};
}

bool Hdf5File::recognizes(const Path& path) {
  const auto lock = enter_library();
  return H5Fis_hdf5(path.c_str()) > 0;
}

Hdf5File Hdf5File::open(const Path& path, std::string remedy) {
  require_readable(path);
  const auto lock = enter_library();

  const hid_t id = H5Fopen(path.c_str(), H5F_ACC_RDONLY, *Handle(new_unlocked_access()));
  if (id < 0) refuse("{} is empty, truncated or not an HDF5 file; {}", path.string(), remedy);
  return {id, path.string(), std::move(remedy)};
}

Hdf5File::~Hdf5File() {
  const auto lock = enter_library();
  if (id_ >= 0) H5Fclose(id_);
}

void Hdf5File::close() {
  const auto lock = enter_library();
  checked(H5Fclose(std::exchange(id_, -1)), "the end");
}

void Hdf5File::set_attribute(const char* name, int64_t value) {
  const auto lock = enter_library();
  checked(write_attribute(id_, name, H5T_NATIVE_INT64, &value), name);
}

void Hdf5File::set_attribute(const char* name, const std::string& value) {
  const auto lock = enter_library();
  const Handle type(new_text_type(H5T_CSET_UTF8));
  const char* text = value.c_str();
  checked(write_attribute(id_, name, *type, static_cast<const void*>(&text)), name);
}

bool Hdf5File::has_attribute(const char* name) const {
  const auto lock = enter_library();
  return H5Aexists(id_, name) > 0;
}

void Hdf5File::get_attribute(const char* name, int64_t& value) const {
  const auto lock = enter_library();
  const Handle attribute(checked(H5Aopen(id_, name, H5P_DEFAULT), name));
  checked(read_scalar(*attribute, H5T_NATIVE_INT64, &value), name);
}

void Hdf5File::get_attribute(const char* name, std::string& value) const {
  const auto lock = enter_library();
  const Handle attribute(checked(H5Aopen(id_, name, H5P_DEFAULT), name));
  const Handle stored(H5Aget_type(*attribute));
  const Handle type(new_text_type(checked(H5Tget_cset(*stored), name)));
  char* text = nullptr;
  checked(read_scalar(*attribute, *type, static_cast<void*>(&text)), name);
  const std::unique_ptr<char, herr_t (*)(void*)> owner(text, H5free_memory);
  value = text == nullptr ? "" : text;
}

template <class T>
void Hdf5File::write(const std::string& name, const std::vector<T>& values,
                     const std::vector<int64_t>& dims) {
  const auto lock = enter_library();
  std::vector<hsize_t> shape(dims.begin(), dims.end());
  if (shape.empty()) shape = {values.size()};
  // Whole entries of the first axis, shared evenly, since a chunk takes its full size on disk.
  std::vector<hsize_t> chunk = shape;
  const hsize_t chunks = std::max<hsize_t>(ceil_div(std::ssize(values), kChunkElements), 1);
  chunk[0] = std::max<hsize_t>((shape[0] + chunks - 1) / chunks, 1);
  std::vector<hsize_t> most = shape;
  most[0] = H5S_UNLIMITED;
  const Handle space(H5Screate_simple(count_of(shape), shape.data(), most.data()));
  const Handle link(H5Pcreate(H5P_LINK_CREATE));
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  checked(H5Pset_create_intermediate_group(*link, 1), name);
  checked(H5Pset_chunk(*creation, count_of(chunk), chunk.data()), name);
  checked(H5Pset_fletcher32(*creation), name);
  // With no cache, a full disk fails the write itself. Otherwise closing the data set fails too,
  // and HDF5 1.14 then crashes on what is left of it.
  const Handle access(H5Pcreate(H5P_DATASET_ACCESS));
  checked(H5Pset_chunk_cache(*access, 0, 0, 1), name);
  const Handle data(checked(
      H5Dcreate2(id_, name.c_str(), native_type<T>(), *space, *link, *creation, *access), name));
  if (values.empty()) return;
  checked(H5Dwrite(*data, native_type<T>(), H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()), name);
}

template <class T>
void Hdf5File::read(const std::string& name, std::vector<T>& values) const {
  const auto lock = enter_library();
  const Handle data(checked(H5Dopen2(id_, name.c_str(), H5P_DEFAULT), name));
  const Handle space(H5Dget_space(*data));
  const hssize_t length = H5Sget_simple_extent_npoints(*space);
  values.resize(checked(length <= kLongestColumn ? length : -1, name));
  if (values.empty()) return;
  checked(H5Dread(*data, native_type<T>(), H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()), name);
}

template void Hdf5File::write(const std::string&, const std::vector<double>&,
                              const std::vector<int64_t>&);
template void Hdf5File::write(const std::string&, const std::vector<float>&,
                              const std::vector<int64_t>&);
template void Hdf5File::write(const std::string&, const std::vector<int64_t>&,
                              const std::vector<int64_t>&);
template void Hdf5File::write(const std::string&, const std::vector<uint64_t>&,
                              const std::vector<int64_t>&);
template void Hdf5File::read(const std::string&, std::vector<float>&) const;
template void Hdf5File::read(const std::string&, std::vector<double>&) const;
template void Hdf5File::read(const std::string&, std::vector<int64_t>&) const;
template void Hdf5File::read(const std::string&, std::vector<uint64_t>&) const;

bool Hdf5File::has(const std::string& name) const {
  const auto lock = enter_library();
  return H5Lexists(id_, name.c_str(), H5P_DEFAULT) > 0;
}

std::vector<std::string> Hdf5File::list(const std::string& group) const {
  const auto lock = enter_library();
  std::vector<std::string> names;
  const auto keep = [](hid_t /*group*/, const char* name, const H5L_info_t* /*link*/, void* all) {
    static_cast<std::vector<std::string>*>(all)->emplace_back(name);
    return 0;
  };
  checked(H5Literate_by_name(id_, group.c_str(), H5_INDEX_NAME, H5_ITER_INC, nullptr, keep, &names,
                             H5P_DEFAULT),
          group);
  return names;
}

Hdf5File::Description Hdf5File::describe(const std::string& name) const {
  const auto lock = enter_library();
  const Handle data(checked(H5Dopen2(id_, name.c_str(), H5P_DEFAULT), name));
  const Handle space(H5Dget_space(*data));
  const Handle type(H5Dget_type(*data));
  std::vector<hsize_t> dims(checked(H5Sget_simple_extent_ndims(*space), name));
  H5Sget_simple_extent_dims(*space, dims.data(), nullptr);
  const Handle creation(H5Dget_create_plist(*data));
  std::array<hsize_t, H5S_MAX_RANK> chunk{1};
  for (int i = 0; i < H5Pget_nfilters(*creation); ++i) {
    std::array<char, 32> filter{};
    const H5Z_filter_t id = H5Pget_filter2(*creation, i, nullptr, nullptr, nullptr, filter.size(),
                                           filter.data(), nullptr);
    if (H5Zfilter_avail(id) <= 0)
      throw MissingFilter(
          fmt::format("{} of {} is compressed with {} (filter {}), which this HDF5 lacks", name,
                      path_, filter.data(), id));
    H5Pget_chunk(*creation, chunk.size(), chunk.data());
  }
  return {{dims.begin(), dims.end()},
          H5Tget_class(*type) == H5T_INTEGER && H5Tget_sign(*type) == H5T_SGN_NONE,
          static_cast<int64_t>(H5Tget_size(*type)),
          static_cast<int64_t>(chunk[0]),
          H5Tget_class(*type) == H5T_FLOAT};
}

void Hdf5File::read_rows(const std::string& name, int64_t first, int64_t count,
                         std::span<uint8_t> bytes) const {
  const auto lock = enter_library();
  const Handle data(checked(H5Dopen2(id_, name.c_str(), H5P_DEFAULT), name));
  const Handle space(H5Dget_space(*data));
  std::vector<hsize_t> extent(checked(H5Sget_simple_extent_ndims(*space), name));
  H5Sget_simple_extent_dims(*space, extent.data(), nullptr);
  std::vector<hsize_t> start(extent.size());
  start.at(0) = first;
  extent.at(0) = count;
  checked(
      H5Sselect_hyperslab(*space, H5S_SELECT_SET, start.data(), nullptr, extent.data(), nullptr),
      name);
  checked(H5Sget_select_npoints(*space) == std::ssize(bytes) ? 0 : -1, name);
  const Handle memory(H5Screate_simple(count_of(extent), extent.data(), nullptr));
  checked(H5Dread(*data, H5T_NATIVE_UINT8, *memory, *space, H5P_DEFAULT, bytes.data()), name);
}

std::string Hdf5File::image() const {
  const auto lock = enter_library();

  checked(H5Fflush(id_, H5F_SCOPE_GLOBAL), "the file");
  std::string bytes(checked(H5Fget_file_image(id_, nullptr, 0), "the file"), '\0');
  checked(H5Fget_file_image(id_, bytes.data(), bytes.size()), "the file");
  return bytes;
}

}  // namespace isotrain
