package link

import (
	"errors"

	"golang.org/x/sys/unix"
)

// LocalAddress is the name of a socket that only this host can reach. An abstract one leaves no file behind.
func LocalAddress(id string) string { return "@silvic-net-" + id }

// createFile needs no /dev/shm. It allocates at once, so that a shortage is an error here and not a signal later.
func createFile(size int) (int, error) {
	fd, err := unix.MemfdCreate("silvic-net", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return 0, err
	}
	if err = unix.Fallocate(fd, 0, 0, int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, err
}

func mapFile(fd, size int) ([]byte, error) {
	// To touch a mapping whose file has shrunk would kill the process.
	if seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0); err != nil || seals&unix.F_SEAL_SHRINK == 0 {
		return nil, errors.New("the shared memory is not sealed")
	}
	memory, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err == nil {
		_ = unix.Madvise(memory, unix.MADV_DONTFORK)
	}
	return memory, err
}
