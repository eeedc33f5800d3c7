package bridge

import "time"

// A Python thread waits for questions, since Go's own must never take the GIL.
var questions = make(chan int64, 64)

func stackOf(handle int64, answers <-chan string) func(time.Duration) string {
	return func(within time.Duration) string {
		select {
		case <-answers: // too late for an earlier question
		default:
		}
		select {
		case questions <- handle:
		default:
		}
		select {
		case text := <-answers:
			return text
		case <-time.After(within):
			return ""
		}
	}
}

// AwaitQuestion returns the handle of a group whose other ranks ask what this one is doing.
func AwaitQuestion() int64 { return <-questions }

// Answer answers that question.
func Answer(handle int64, text string) {
	if g, ok := formed(handle); ok {
		select {
		case g.answers <- text:
		default:
		}
	}
}
