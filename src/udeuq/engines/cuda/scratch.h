// Takes the place of `native/scratch.h`. A model that needs it stays on the CPU.
#pragma once
