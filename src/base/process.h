#pragma once

#include <cstdint>
#include <string>

#include "base/files.h"

namespace isotrain {

/// The folder of the binaries: that of the running one, or bin beside the folder of libisotrain.
Path program_folder();

/// The presets and the sample data: share/isotrain, beside that.
Path shared_data_folder();

/// Whether a variable of the environment is 0. Refuses anything but that, 1 or nothing.
bool is_switched_off(const char* variable);

/// The most physical memory that this process has held, as the kernel counts it.
std::int64_t peak_resident_bytes();

/// Starts that count anew, from what the process holds now. Returns false where it may not.
bool reset_peak_resident_bytes();

/// The processors that this process may run on.
int usable_processors();

/// All processors of this machine, and its name.
int machine_processors();
std::string machine_name();

/// The physical memory of this machine.
std::int64_t machine_memory_bytes();

}  // namespace isotrain
