// Package platform fails to compile on an unsupported system. The packages that depend on the system import it, so
// that its message is the only one shown.
package platform
