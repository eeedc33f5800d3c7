package link

import (
	"os"

	"golang.org/x/sys/unix"
)

// LocalAddress is the name of a socket that only this host can reach. Its file exists only during set-up.
func LocalAddress(id string) string { return "/tmp/silvic-net-" + id }

func createFile(size int) (int, error) {
	file, err := os.CreateTemp("", "silvic-net-")
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	if err := os.Remove(file.Name()); err != nil {
		return 0, err
	}
	if _, err := file.Write(make([]byte, size)); err != nil {
		return 0, err
	}
	return unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
}

func mapFile(fd, size int) ([]byte, error) {
	return unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}
