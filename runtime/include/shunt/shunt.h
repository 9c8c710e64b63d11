/* Everything that a program needs. Generated service headers include it. */
#ifndef SHUNT_SHUNT_H
#define SHUNT_SHUNT_H

#include <shunt/arena.h>
#include <shunt/bulk.h>
#include <shunt/call.h>
#include <shunt/channel.h>
#include <shunt/connection.h>
#include <shunt/log.h>
#include <shunt/memory.h>
#include <shunt/message.h>
#include <shunt/metadata.h>
#include <shunt/request.h>
#include <shunt/retain.h>
#include <shunt/security.h>
#include <shunt/server.h>
#include <shunt/settings.h>
#include <shunt/stats.h>
#include <shunt/status.h>
#include <shunt/types.h>
#include <shunt/worker.h>

#endif
