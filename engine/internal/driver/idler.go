package driver

import (
	"time"

	"silvic-net/engine/internal/wait"
)

// idler passes the time in which a lane's work cannot move. The lane's lock guards it.
type idler struct {
	callerSpinner, ownSpinner wait.Spinner
	sleeper                   wait.Sleeper
	polling                   bool          // a thread sleeps on the links
	woken                     bool          // and has been told to stop
	waited                    time.Duration // so far
}

// sleep waits for the links that the work has added. It reports whether a signal cut it short.
func (i *idler) sleep(limit time.Duration) (interrupted bool, err error) {
	i.polling, i.woken = true, false
	interrupted, err = i.sleeper.Sleep(max(limit, 0))
	i.polling = false
	return interrupted, err
}

// interrupt wakes the thread that sleeps on the links, if there is one.
func (i *idler) interrupt() {
	if i.polling && !i.woken {
		i.woken = true
		i.sleeper.Poller.Wake()
	}
}
