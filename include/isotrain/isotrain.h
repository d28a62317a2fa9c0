#pragma once

// The whole public interface. docs/api.md introduces it.

#include "isotrain/data_loader.h"
#include "isotrain/error.h"
#include "isotrain/model_file.h"
#include "isotrain/net.h"
#include "isotrain/session.h"
#include "isotrain/tensor_summary.h"
#include "isotrain/tools.h"
#include "isotrain/version.h"
