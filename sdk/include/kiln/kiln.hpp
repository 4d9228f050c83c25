#pragma once

// All that a stage needs, short of working on graphs.

#include <ATen/ATen.h>

#include <kiln/context.hpp>
#include <kiln/data_files.hpp>
#include <kiln/error.hpp>
#include <kiln/format.hpp>
#include <kiln/outputs.hpp>
#include <kiln/plugin.hpp>
#include <kiln/stage.hpp>
#include <kiln/tensors.hpp>
#include <kiln/text.hpp>
