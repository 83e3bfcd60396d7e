// The date and the time of day.
#pragma once

#include <time.h>

// In the user's time zone. Unlike `localtime`, it may be called from any thread.
struct tm os_local_time(void);
