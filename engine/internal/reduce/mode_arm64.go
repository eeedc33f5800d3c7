package reduce

// The mode is FPCR.
const (
	defaultMode = 0
	statusFlags = 0
)
