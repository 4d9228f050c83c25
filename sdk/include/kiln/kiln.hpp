#pragma once

// All that a stage needs, short of working on graphs.

#include <ATen/ATen.h>

#include <kiln/data/outputs.hpp>
#include <kiln/data/source.hpp>
#include <kiln/data_files.hpp>
#include <kiln/format/format.hpp>
#include <kiln/model/compose.hpp>
#include <kiln/stage/context.hpp>
#include <kiln/stage/conventions.hpp>
#include <kiln/stage/slots.hpp>
#include <kiln/stage/stage.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/plugin.hpp>
#include <kiln/support/store.hpp>
#include <kiln/support/tensors.hpp>
#include <kiln/support/text.hpp>
