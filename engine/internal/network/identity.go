package network

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
)

// Identity implements [Network]. A process that cannot tell is like no other, so that its links are encrypted.
func (Kernel) Identity() string {
	id, err := loopbackID()
	if err != nil {
		return rand.Text()
	}
	name, _ := os.Hostname() // clones of one running machine have the same id
	return id + name
}

// CheckSameUser fails unless the process at the other end of a Unix socket is this user's.
func CheckSameUser(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var user int
	var askErr error
	err = raw.Control(func(fd uintptr) { user, askErr = peerUser(int(fd)) })
	if err = errors.Join(err, askErr); err == nil && user != os.Geteuid() {
		return errors.New("another user's process is at the other end of the local socket")
	}
	return err
}
