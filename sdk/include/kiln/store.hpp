#pragma once

// All that a plugin needs to add a scheme of addresses. It uses nothing of LibTorch but its version.

#include <kiln/support/plugin.hpp>
#include <kiln/support/store.hpp>
#include <kiln/support/text.hpp>
