package wait

// moveToCore has nothing to do, since macOS lets no thread choose its core.
func moveToCore(int) {}
