package reduce

import _ "silvic-net/engine/internal/platform" // for its check

// Mode is a thread's floating-point control word: rounding direction, flush-to-zero and traps.
type Mode uint64

// EnterDefaultMode undoes whatever a fast-math library has set on this thread, and returns the mode to restore.
// The goroutine must be locked to its thread until then.
func EnterDefaultMode() Mode {
	mode := Mode(readMode())
	if !mode.isDefault() {
		writeMode(defaultMode)
	}
	return mode
}

// Restore gives the thread its own mode back.
func (m Mode) Restore() {
	if !m.isDefault() {
		writeMode(uint64(m))
	}
}

func (m Mode) isDefault() bool { return m&^statusFlags == defaultMode }

func readMode() uint64
func writeMode(mode uint64)
