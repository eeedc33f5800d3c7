package wait

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// moveToCore moves this thread to one of the cores that it may use, counting round them. The thread's affinity ends
// up as it was, so the kernel is free to move it again.
func moveToCore(place int) {
	var allowed, only unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil || allowed.Count() < 2 {
		return
	}
	home := -1
	for place %= allowed.Count(); place >= 0; {
		if home++; allowed.IsSet(home) {
			place--
		}
	}
	var current uint32
	if _, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&current)), 0, 0); errno != 0 || int(current) == home {
		return
	}
	if only.Set(home); unix.SchedSetaffinity(0, &only) == nil {
		_ = unix.SchedSetaffinity(0, &allowed)
	}
}
