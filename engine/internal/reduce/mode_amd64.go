package reduce

// The mode is MXCSR.
const (
	defaultMode = 0x1F80
	statusFlags = 0x3F
)
