commands:
  rayloom: [--url VALUE, '--url defaults to http://127.0.0.1:8000', --url reads RAYLOOM_URL,
    --key VALUE, --key reads RAYLOOM_KEY, --version]
  rayloom bench: [--model VALUE, --workload VALUE, --workload repeats, --clients VALUE, --requests
      VALUE, --prompt-words VALUE, --output-tokens VALUE, --shared-words VALUE, --chat, --constrained,
    --ignore-eos, --ignore-eos defaults to True, --no-ignore-eos, --no-ignore-eos defaults to
      True, --timeout VALUE, --timeout defaults to 600, --json]
  rayloom chat: [argument 1, argument 1 is optional, --model VALUE, -m VALUE, --system VALUE,
    --temperature VALUE, --max-tokens VALUE]
  rayloom check: [argument 1, argument 1 is optional]
  rayloom init: [argument 1, argument 1 repeats, argument 1 is optional, --output VALUE, --output
      defaults to serve_config.yaml, -o VALUE, -o defaults to serve_config.yaml, --force]
  rayloom keys: []
  rayloom keys create: [argument 1, --admin, --model VALUE, --model repeats, --requests-per-minute
      VALUE, --tokens-per-day VALUE, --max-concurrent VALUE, --weight VALUE, --weight defaults
      to 1, --json]
  rayloom keys list: [--json]
  rayloom keys revoke: [argument 1, --force, --json]
  rayloom models: []
  rayloom models add: [argument 1, --source VALUE, --set VALUE, --set repeats, --json]
  rayloom models list: [--json]
  rayloom models load: [argument 1, --min-replicas VALUE, --max-replicas VALUE, --json]
  rayloom models pull: [argument 1, --source VALUE, --json]
  rayloom models remove: [argument 1, --json]
  rayloom models unload: [argument 1, --json]
  rayloom serve: [argument 1, argument 1 repeats, argument 1 is optional, --config VALUE, --host
      VALUE, --port VALUE, --set VALUE, --set repeats, --ray-dashboard]
  rayloom usage: [--key-id VALUE, --model VALUE, --start VALUE, --end VALUE, --json]
metrics:
  rayloom_accepted_draft_tokens: [by model, counter, rayloom_accepted_draft_tokens_total]
  rayloom_active_requests: [gauge, rayloom_active_requests]
  rayloom_auth_failures: [by code, counter, rayloom_auth_failures_total]
  rayloom_batch_size: [by le, by model, histogram, rayloom_batch_size_bucket, rayloom_batch_size_count,
    rayloom_batch_size_sum]
  rayloom_cancellations: [by route, counter, rayloom_cancellations_total]
  rayloom_client_write_seconds: [by le, histogram, rayloom_client_write_seconds_bucket, rayloom_client_write_seconds_count,
    rayloom_client_write_seconds_sum]
  rayloom_completion_tokens: [by model, counter, rayloom_completion_tokens_total]
  rayloom_database_up: [gauge, rayloom_database_up]
  rayloom_draft_tokens: [by model, counter, rayloom_draft_tokens_total]
  rayloom_errors: [by code, counter, rayloom_errors_total]
  rayloom_failovers: [by model, counter, rayloom_failovers_total]
  rayloom_finished_choices: [by model, by reason, counter, rayloom_finished_choices_total]
  rayloom_generated_tokens: [by model, counter, rayloom_generated_tokens_total]
  rayloom_ingress_replicas: [gauge, rayloom_ingress_replicas]
  rayloom_kv_blocks: [by model, gauge, rayloom_kv_blocks]
  rayloom_kv_blocks_used: [by model, gauge, rayloom_kv_blocks_used]
  rayloom_model_state: [by model, by state, gauge, rayloom_model_state]
  rayloom_preemptions: [by model, counter, rayloom_preemptions_total]
  rayloom_prefill_seconds: [by le, by model, histogram, rayloom_prefill_seconds_bucket, rayloom_prefill_seconds_count,
    rayloom_prefill_seconds_sum]
  rayloom_prefix_cache_hit_tokens: [by model, counter, rayloom_prefix_cache_hit_tokens_total]
  rayloom_prompt_length_tokens: [by le, by model, histogram, rayloom_prompt_length_tokens_bucket,
    rayloom_prompt_length_tokens_count, rayloom_prompt_length_tokens_sum]
  rayloom_prompt_tokens: [by model, counter, rayloom_prompt_tokens_total]
  rayloom_queue_seconds: [by le, by model, histogram, rayloom_queue_seconds_bucket, rayloom_queue_seconds_count,
    rayloom_queue_seconds_sum]
  rayloom_rate_limited: [by limit, counter, rayloom_rate_limited_total]
  rayloom_replicas: [by model, gauge, rayloom_replicas]
  rayloom_request_duration_seconds: [by le, by route, by status, histogram, rayloom_request_duration_seconds_bucket,
    rayloom_request_duration_seconds_count, rayloom_request_duration_seconds_sum]
  rayloom_requests: [by route, by status, counter, rayloom_requests_total]
  rayloom_running_sequences: [by model, gauge, rayloom_running_sequences]
  rayloom_time_per_token_seconds: [by le, by model, histogram, rayloom_time_per_token_seconds_bucket,
    rayloom_time_per_token_seconds_count, rayloom_time_per_token_seconds_sum]
  rayloom_time_to_first_token_seconds: [by le, by model, histogram, rayloom_time_to_first_token_seconds_bucket,
    rayloom_time_to_first_token_seconds_count, rayloom_time_to_first_token_seconds_sum]
  rayloom_tokenize_seconds: [by le, by model, histogram, rayloom_tokenize_seconds_bucket, rayloom_tokenize_seconds_count,
    rayloom_tokenize_seconds_sum]
  rayloom_waiting_sequences: [by model, gauge, rayloom_waiting_sequences]
model_replies:
  DELETE /v1/assistants/{assistant}: [deleted, deleted boolean, header x-content-type-options,
    header x-frame-options, header x-request-id, id, id string, object, object string]
  DELETE /v1/responses/{id}: [deleted, deleted boolean, header x-content-type-options, header
      x-frame-options, header x-request-id, id, id string, object, object string]
  DELETE /v1/threads/{thread}: [deleted, deleted boolean, header x-content-type-options, header
      x-frame-options, header x-request-id, id, id string, object, object string]
  DELETE /v1/threads/{thread}/messages/{message}: [deleted, deleted boolean, header x-content-type-options,
    header x-frame-options, header x-request-id, id, id string, object, object string]
  GET /model_info: [context_length, context_length number, header x-content-type-options, header
      x-frame-options, header x-request-id, is_generation, is_generation boolean, model_path,
    model_path string, served_model_name, served_model_name string, tokenizer_path, tokenizer_path
      string]
  GET /server_info: [context_length, context_length number, header x-content-type-options, header
      x-frame-options, header x-request-id, incremental_streaming_output, incremental_streaming_output
      boolean, is_generation, is_generation boolean, model_path, model_path string, served_model_name,
    served_model_name string, tokenizer_path, tokenizer_path string, version, version string]
  GET /v1/assistants/{assistant}: [created_at, created_at number, description, header x-content-type-options,
    header x-frame-options, header x-request-id, id, id string, instructions, metadata, model,
    model string, name, object, object string, reasoning_effort, response_format, temperature,
    temperature number, tools, tools.*.function, tools.*.function.description, tools.*.function.description
      string, tools.*.function.name, tools.*.function.name string, tools.*.function.parameters,
    tools.*.function.parameters.properties, tools.*.function.parameters.properties.city, tools.*.function.parameters.properties.city.type,
    tools.*.function.parameters.properties.city.type string, tools.*.function.parameters.properties.offset,
    tools.*.function.parameters.properties.offset.type, tools.*.function.parameters.properties.offset.type
      string, tools.*.function.parameters.required, tools.*.function.parameters.required.* string,
    tools.*.function.parameters.type, tools.*.function.parameters.type string, tools.*.type,
    tools.*.type string, top_p]
  GET /v1/assistants?limit=1: [data, data.*.created_at, data.*.created_at number, data.*.description,
    data.*.id, data.*.id string, data.*.instructions, data.*.metadata, data.*.model, data.*.model
      string, data.*.name, data.*.object, data.*.object string, data.*.reasoning_effort, data.*.response_format,
    data.*.temperature, data.*.temperature number, data.*.tools, data.*.tools.*.function, data.*.tools.*.function.description,
    data.*.tools.*.function.description string, data.*.tools.*.function.name, data.*.tools.*.function.name
      string, data.*.tools.*.function.parameters, data.*.tools.*.function.parameters.properties,
    data.*.tools.*.function.parameters.properties.city, data.*.tools.*.function.parameters.properties.city.type,
    data.*.tools.*.function.parameters.properties.city.type string, data.*.tools.*.function.parameters.properties.offset,
    data.*.tools.*.function.parameters.properties.offset.type, data.*.tools.*.function.parameters.properties.offset.type
      string, data.*.tools.*.function.parameters.required, data.*.tools.*.function.parameters.required.*
      string, data.*.tools.*.function.parameters.type, data.*.tools.*.function.parameters.type
      string, data.*.tools.*.type, data.*.tools.*.type string, data.*.top_p, first_id, first_id
      string, has_more, has_more boolean, header x-content-type-options, header x-frame-options,
    header x-request-id, last_id, last_id string, object, object string]
  GET /v1/models: [data, data.*.created, data.*.created number, data.*.id, data.*.id string,
    data.*.object, data.*.object string, data.*.owned_by, data.*.owned_by string, data.*.task,
    data.*.task string, header x-content-type-options, header x-frame-options, header x-request-id,
    object, object string]
  GET /v1/models/agent: [created, created number, header x-content-type-options, header x-frame-options,
    header x-request-id, id, id string, object, object string, owned_by, owned_by string, task,
    task string]
  GET /v1/responses/{id}: [background, background boolean, completed_at, completed_at number,
    created_at, created_at number, error, header x-content-type-options, header x-frame-options,
    header x-request-id, id, id string, incomplete_details, instructions, max_output_tokens,
    metadata, model, model string, object, object string, output, output.*.arguments, output.*.arguments
      string, output.*.call_id, output.*.call_id string, output.*.content, output.*.content.*.annotations,
    output.*.content.*.logprobs, output.*.content.*.logprobs.*.bytes, output.*.content.*.logprobs.*.bytes.*
      number, output.*.content.*.logprobs.*.logprob, output.*.content.*.logprobs.*.logprob number,
    output.*.content.*.logprobs.*.token, output.*.content.*.logprobs.*.token string, output.*.content.*.logprobs.*.top_logprobs,
    output.*.content.*.logprobs.*.top_logprobs.*.bytes, output.*.content.*.logprobs.*.top_logprobs.*.bytes.*
      number, output.*.content.*.logprobs.*.top_logprobs.*.logprob, output.*.content.*.logprobs.*.top_logprobs.*.logprob
      number, output.*.content.*.logprobs.*.top_logprobs.*.token, output.*.content.*.logprobs.*.top_logprobs.*.token
      string, output.*.content.*.text, output.*.content.*.text string, output.*.content.*.type,
    output.*.content.*.type string, output.*.id, output.*.id string, output.*.name, output.*.name
      string, output.*.role, output.*.role string, output.*.status, output.*.status string,
    output.*.summary, output.*.type, output.*.type string, parallel_tool_calls, parallel_tool_calls
      boolean, previous_response_id, reasoning, reasoning.effort, status, status string, store,
    store boolean, temperature, temperature number, text, text.format, text.format.type, text.format.type
      string, tool_choice, tool_choice string, tools, tools.*.description, tools.*.description
      string, tools.*.name, tools.*.name string, tools.*.parameters, tools.*.parameters.properties,
    tools.*.parameters.properties.city, tools.*.parameters.properties.city.type, tools.*.parameters.properties.city.type
      string, tools.*.parameters.properties.offset, tools.*.parameters.properties.offset.type,
    tools.*.parameters.properties.offset.type string, tools.*.parameters.required, tools.*.parameters.required.*
      string, tools.*.parameters.type, tools.*.parameters.type string, tools.*.strict, tools.*.strict
      boolean, tools.*.type, tools.*.type string, top_logprobs, top_logprobs number, top_p,
    truncation, truncation string, usage, usage.input_tokens, usage.input_tokens number, usage.input_tokens_details,
    usage.input_tokens_details.cache_write_tokens, usage.input_tokens_details.cache_write_tokens
      number, usage.input_tokens_details.cached_tokens, usage.input_tokens_details.cached_tokens
      number, usage.output_tokens, usage.output_tokens number, usage.output_tokens_details,
    usage.output_tokens_details.reasoning_tokens, usage.output_tokens_details.reasoning_tokens
      number, usage.total_tokens, usage.total_tokens number]
  GET /v1/responses/{id}/input_items: [data, data.*.content, data.*.content.*.text, data.*.content.*.text
      string, data.*.content.*.type, data.*.content.*.type string, data.*.id, data.*.id string,
    data.*.role, data.*.role string, data.*.status, data.*.status string, data.*.type, data.*.type
      string, first_id, first_id string, has_more, has_more boolean, header x-content-type-options,
    header x-frame-options, header x-request-id, last_id, last_id string, object, object string]
  GET /v1/threads/{thread}: [created_at, created_at number, header x-content-type-options, header
      x-frame-options, header x-request-id, id, id string, metadata, object, object string,
    tool_resources]
  GET /v1/threads/{thread}/messages: [data, data.*.assistant_id, data.*.assistant_id string,
    data.*.attachments, data.*.completed_at, data.*.completed_at number, data.*.content, data.*.content.*.text,
    data.*.content.*.text.annotations, data.*.content.*.text.value, data.*.content.*.text.value
      string, data.*.content.*.type, data.*.content.*.type string, data.*.created_at, data.*.created_at
      number, data.*.id, data.*.id string, data.*.incomplete_at, data.*.incomplete_details,
    data.*.metadata, data.*.object, data.*.object string, data.*.role, data.*.role string, data.*.run_id,
    data.*.run_id string, data.*.status, data.*.status string, data.*.thread_id, data.*.thread_id
      string, first_id, first_id string, has_more, has_more boolean, header x-content-type-options,
    header x-frame-options, header x-request-id, last_id, last_id string, object, object string]
  GET /v1/threads/{thread}/messages/{message}: [assistant_id, attachments, completed_at, content,
    content.*.text, content.*.text.annotations, content.*.text.value, content.*.text.value string,
    content.*.type, content.*.type string, created_at, created_at number, header x-content-type-options,
    header x-frame-options, header x-request-id, id, id string, incomplete_at, incomplete_details,
    metadata, object, object string, role, role string, run_id, status, status string, thread_id,
    thread_id string]
  GET /v1/threads/{thread}/runs: [data, data.*.assistant_id, data.*.assistant_id string, data.*.cancelled_at,
    data.*.completed_at, data.*.completed_at number, data.*.created_at, data.*.created_at number,
    data.*.expires_at, data.*.failed_at, data.*.id, data.*.id string, data.*.incomplete_details,
    data.*.instructions, data.*.instructions string, data.*.last_error, data.*.max_completion_tokens,
    data.*.max_prompt_tokens, data.*.metadata, data.*.model, data.*.model string, data.*.object,
    data.*.object string, data.*.parallel_tool_calls, data.*.parallel_tool_calls boolean, data.*.required_action,
    data.*.response_format, data.*.started_at, data.*.started_at number, data.*.status, data.*.status
      string, data.*.temperature, data.*.temperature number, data.*.thread_id, data.*.thread_id
      string, data.*.tool_choice, data.*.tool_choice string, data.*.tools, data.*.tools.*.function,
    data.*.tools.*.function.description, data.*.tools.*.function.description string, data.*.tools.*.function.name,
    data.*.tools.*.function.name string, data.*.tools.*.function.parameters, data.*.tools.*.function.parameters.properties,
    data.*.tools.*.function.parameters.properties.city, data.*.tools.*.function.parameters.properties.city.type,
    data.*.tools.*.function.parameters.properties.city.type string, data.*.tools.*.function.parameters.properties.offset,
    data.*.tools.*.function.parameters.properties.offset.type, data.*.tools.*.function.parameters.properties.offset.type
      string, data.*.tools.*.function.parameters.required, data.*.tools.*.function.parameters.required.*
      string, data.*.tools.*.function.parameters.type, data.*.tools.*.function.parameters.type
      string, data.*.tools.*.type, data.*.tools.*.type string, data.*.top_p, data.*.truncation_strategy,
    data.*.truncation_strategy.last_messages, data.*.truncation_strategy.type, data.*.truncation_strategy.type
      string, data.*.usage, data.*.usage.completion_tokens, data.*.usage.completion_tokens number,
    data.*.usage.prompt_tokens, data.*.usage.prompt_tokens number, data.*.usage.total_tokens,
    data.*.usage.total_tokens number, first_id, first_id string, has_more, has_more boolean,
    header x-content-type-options, header x-frame-options, header x-request-id, last_id, last_id
      string, object, object string]
  GET /v1/threads/{thread}/runs/{run}: [assistant_id, assistant_id string, cancelled_at, completed_at,
    completed_at number, created_at, created_at number, expires_at, failed_at, header x-content-type-options,
    header x-frame-options, header x-request-id, id, id string, incomplete_details, instructions,
    instructions string, last_error, max_completion_tokens, max_prompt_tokens, metadata, model,
    model string, object, object string, parallel_tool_calls, parallel_tool_calls boolean, required_action,
    response_format, started_at, started_at number, status, status string, temperature, temperature
      number, thread_id, thread_id string, tool_choice, tool_choice string, tools, tools.*.function,
    tools.*.function.description, tools.*.function.description string, tools.*.function.name,
    tools.*.function.name string, tools.*.function.parameters, tools.*.function.parameters.properties,
    tools.*.function.parameters.properties.city, tools.*.function.parameters.properties.city.type,
    tools.*.function.parameters.properties.city.type string, tools.*.function.parameters.properties.offset,
    tools.*.function.parameters.properties.offset.type, tools.*.function.parameters.properties.offset.type
      string, tools.*.function.parameters.required, tools.*.function.parameters.required.* string,
    tools.*.function.parameters.type, tools.*.function.parameters.type string, tools.*.type,
    tools.*.type string, top_p, truncation_strategy, truncation_strategy.last_messages, truncation_strategy.type,
    truncation_strategy.type string, usage, usage.completion_tokens, usage.completion_tokens
      number, usage.prompt_tokens, usage.prompt_tokens number, usage.total_tokens, usage.total_tokens
      number]
  GET /v1/threads/{thread}/runs/{run}/steps: [data, data.*.assistant_id, data.*.assistant_id
      string, data.*.completed_at, data.*.completed_at number, data.*.created_at, data.*.created_at
      number, data.*.id, data.*.id string, data.*.object, data.*.object string, data.*.run_id,
    data.*.run_id string, data.*.status, data.*.status string, data.*.step_details, data.*.step_details.message_creation,
    data.*.step_details.message_creation.message_id, data.*.step_details.message_creation.message_id
      string, data.*.step_details.tool_calls, data.*.step_details.tool_calls.*.function, data.*.step_details.tool_calls.*.function.arguments,
    data.*.step_details.tool_calls.*.function.arguments string, data.*.step_details.tool_calls.*.function.name,
    data.*.step_details.tool_calls.*.function.name string, data.*.step_details.tool_calls.*.function.output,
    data.*.step_details.tool_calls.*.function.output string, data.*.step_details.tool_calls.*.id,
    data.*.step_details.tool_calls.*.id string, data.*.step_details.tool_calls.*.type, data.*.step_details.tool_calls.*.type
      string, data.*.step_details.type, data.*.step_details.type string, data.*.thread_id, data.*.thread_id
      string, data.*.type, data.*.type string, first_id, first_id string, has_more, has_more
      boolean, header x-content-type-options, header x-frame-options, header x-request-id, last_id,
    last_id string, object, object string]
  POST /detokenize: [header x-content-type-options, header x-frame-options, header x-request-id,
    prompt, prompt string]
  POST /generate: [header x-accel-buffering, header x-content-type-options, header x-frame-options,
    header x-request-id, meta_info, meta_info.cached_tokens, meta_info.cached_tokens number,
    meta_info.completion_tokens, meta_info.completion_tokens number, meta_info.finish_reason,
    meta_info.finish_reason.matched, meta_info.finish_reason.matched number, meta_info.finish_reason.type,
    meta_info.finish_reason.type string, meta_info.id, meta_info.id string, meta_info.input_token_logprobs,
    meta_info.input_token_logprobs.*.* number, meta_info.input_top_logprobs, meta_info.input_top_logprobs.*.*.*
      number, meta_info.output_token_logprobs, meta_info.output_token_logprobs.*.* number, meta_info.output_top_logprobs,
    meta_info.output_top_logprobs.*.*.* number, meta_info.prompt_tokens, meta_info.prompt_tokens
      number, output_ids, output_ids.* number, text, text string]
  POST /generate 400: [error, error.code, error.code number, error.message, error.message string,
    error.param, error.param string, header x-content-type-options, header x-frame-options,
    header x-request-id]
  POST /generate event data: [meta_info, meta_info.cached_tokens, meta_info.cached_tokens number,
    meta_info.completion_tokens, meta_info.completion_tokens number, meta_info.finish_reason,
    meta_info.finish_reason.matched, meta_info.finish_reason.matched number, meta_info.finish_reason.type,
    meta_info.finish_reason.type string, meta_info.id, meta_info.id string, meta_info.input_token_logprobs,
    meta_info.input_token_logprobs.*.* number, meta_info.input_top_logprobs, meta_info.input_top_logprobs.*.*.*
      number, meta_info.output_token_logprobs, meta_info.output_token_logprobs.*.* number, meta_info.output_top_logprobs,
    meta_info.output_top_logprobs.*.*.* number, meta_info.prompt_tokens, meta_info.prompt_tokens
      number, output_ids, output_ids.* number, text, text string]
  POST /tokenize: [count, count number, header x-content-type-options, header x-frame-options,
    header x-request-id, max_model_len, max_model_len number, token_strs, token_strs.* string,
    tokens, tokens.* number]
  POST /v1/assistants: [created_at, created_at number, description, header x-content-type-options,
    header x-frame-options, header x-request-id, id, id string, instructions, metadata, model,
    model string, name, object, object string, reasoning_effort, response_format, temperature,
    temperature number, tools, tools.*.function, tools.*.function.description, tools.*.function.description
      string, tools.*.function.name, tools.*.function.name string, tools.*.function.parameters,
    tools.*.function.parameters.properties, tools.*.function.parameters.properties.city, tools.*.function.parameters.properties.city.type,
    tools.*.function.parameters.properties.city.type string, tools.*.function.parameters.properties.offset,
    tools.*.function.parameters.properties.offset.type, tools.*.function.parameters.properties.offset.type
      string, tools.*.function.parameters.required, tools.*.function.parameters.required.* string,
    tools.*.function.parameters.type, tools.*.function.parameters.type string, tools.*.type,
    tools.*.type string, top_p]
  POST /v1/chat/completions: [choices, choices.*.finish_reason, choices.*.finish_reason string,
    choices.*.index, choices.*.index number, choices.*.logprobs, choices.*.logprobs.content,
    choices.*.logprobs.content.*.bytes, choices.*.logprobs.content.*.bytes.* number, choices.*.logprobs.content.*.logprob,
    choices.*.logprobs.content.*.logprob number, choices.*.logprobs.content.*.token, choices.*.logprobs.content.*.token
      string, choices.*.logprobs.content.*.top_logprobs, choices.*.logprobs.content.*.top_logprobs.*.bytes,
    choices.*.logprobs.content.*.top_logprobs.*.bytes.* number, choices.*.logprobs.content.*.top_logprobs.*.logprob,
    choices.*.logprobs.content.*.top_logprobs.*.logprob number, choices.*.logprobs.content.*.top_logprobs.*.token,
    choices.*.logprobs.content.*.top_logprobs.*.token string, choices.*.logprobs.refusal, choices.*.message,
    choices.*.message.content, choices.*.message.content string, choices.*.message.reasoning_content,
    choices.*.message.reasoning_content string, choices.*.message.refusal, choices.*.message.role,
    choices.*.message.role string, choices.*.message.tool_calls, choices.*.message.tool_calls.*.function,
    choices.*.message.tool_calls.*.function.arguments, choices.*.message.tool_calls.*.function.arguments
      string, choices.*.message.tool_calls.*.function.name, choices.*.message.tool_calls.*.function.name
      string, choices.*.message.tool_calls.*.id, choices.*.message.tool_calls.*.id string, choices.*.message.tool_calls.*.type,
    choices.*.message.tool_calls.*.type string, created, created number, header x-accel-buffering,
    header x-content-type-options, header x-frame-options, header x-request-id, id, id string,
    model, model string, object, object string, system_fingerprint, system_fingerprint string,
    usage, usage.completion_tokens, usage.completion_tokens number, usage.completion_tokens_details,
    usage.completion_tokens_details.reasoning_tokens, usage.completion_tokens_details.reasoning_tokens
      number, usage.prompt_tokens, usage.prompt_tokens number, usage.prompt_tokens_details,
    usage.prompt_tokens_details.cached_tokens, usage.prompt_tokens_details.cached_tokens number,
    usage.total_tokens, usage.total_tokens number]
  POST /v1/chat/completions 400: [error, error.code, error.code string, error.message, error.message
      string, error.param, error.param string, error.type, error.type string, header x-content-type-options,
    header x-frame-options, header x-request-id]
  POST /v1/chat/completions event data: [choices, choices.*.delta, choices.*.delta.content,
    choices.*.delta.content string, choices.*.delta.reasoning_content, choices.*.delta.reasoning_content
      string, choices.*.delta.role, choices.*.delta.role string, choices.*.delta.tool_calls,
    choices.*.delta.tool_calls.*.function, choices.*.delta.tool_calls.*.function.arguments,
    choices.*.delta.tool_calls.*.function.arguments string, choices.*.delta.tool_calls.*.function.name,
    choices.*.delta.tool_calls.*.function.name string, choices.*.delta.tool_calls.*.id, choices.*.delta.tool_calls.*.id
      string, choices.*.delta.tool_calls.*.index, choices.*.delta.tool_calls.*.index number,
    choices.*.delta.tool_calls.*.type, choices.*.delta.tool_calls.*.type string, choices.*.finish_reason,
    choices.*.finish_reason string, choices.*.index, choices.*.index number, choices.*.logprobs,
    choices.*.logprobs.content, choices.*.logprobs.content.*.bytes, choices.*.logprobs.content.*.bytes.*
      number, choices.*.logprobs.content.*.logprob, choices.*.logprobs.content.*.logprob number,
    choices.*.logprobs.content.*.token, choices.*.logprobs.content.*.token string, choices.*.logprobs.content.*.top_logprobs,
    choices.*.logprobs.content.*.top_logprobs.*.bytes, choices.*.logprobs.content.*.top_logprobs.*.bytes.*
      number, choices.*.logprobs.content.*.top_logprobs.*.logprob, choices.*.logprobs.content.*.top_logprobs.*.logprob
      number, choices.*.logprobs.content.*.top_logprobs.*.token, choices.*.logprobs.content.*.top_logprobs.*.token
      string, choices.*.logprobs.refusal, created, created number, id, id string, model, model
      string, object, object string, system_fingerprint, system_fingerprint string, usage, usage.completion_tokens,
    usage.completion_tokens number, usage.completion_tokens_details, usage.completion_tokens_details.reasoning_tokens,
    usage.completion_tokens_details.reasoning_tokens number, usage.prompt_tokens, usage.prompt_tokens
      number, usage.prompt_tokens_details, usage.prompt_tokens_details.cached_tokens, usage.prompt_tokens_details.cached_tokens
      number, usage.total_tokens, usage.total_tokens number]
  POST /v1/completions: [choices, choices.*.finish_reason, choices.*.finish_reason string, choices.*.index,
    choices.*.index number, choices.*.logprobs, choices.*.logprobs.text_offset, choices.*.logprobs.text_offset.*
      number, choices.*.logprobs.token_logprobs, choices.*.logprobs.token_logprobs.* number,
    choices.*.logprobs.tokens, choices.*.logprobs.tokens.* string, choices.*.logprobs.top_logprobs,
    choices.*.text, choices.*.text string, created, created number, header x-accel-buffering,
    header x-content-type-options, header x-frame-options, header x-request-id, id, id string,
    model, model string, object, object string, system_fingerprint, system_fingerprint string,
    usage, usage.completion_tokens, usage.completion_tokens number, usage.completion_tokens_details,
    usage.completion_tokens_details.reasoning_tokens, usage.completion_tokens_details.reasoning_tokens
      number, usage.prompt_tokens, usage.prompt_tokens number, usage.prompt_tokens_details,
    usage.prompt_tokens_details.cached_tokens, usage.prompt_tokens_details.cached_tokens number,
    usage.total_tokens, usage.total_tokens number]
  POST /v1/completions event data: [choices, choices.*.finish_reason, choices.*.finish_reason
      string, choices.*.index, choices.*.index number, choices.*.logprobs, choices.*.logprobs.text_offset,
    choices.*.logprobs.text_offset.* number, choices.*.logprobs.token_logprobs, choices.*.logprobs.token_logprobs.*
      number, choices.*.logprobs.tokens, choices.*.logprobs.tokens.* string, choices.*.logprobs.top_logprobs,
    choices.*.text, choices.*.text string, created, created number, id, id string, model, model
      string, object, object string, system_fingerprint, system_fingerprint string, usage, usage.completion_tokens,
    usage.completion_tokens number, usage.completion_tokens_details, usage.completion_tokens_details.reasoning_tokens,
    usage.completion_tokens_details.reasoning_tokens number, usage.prompt_tokens, usage.prompt_tokens
      number, usage.prompt_tokens_details, usage.prompt_tokens_details.cached_tokens, usage.prompt_tokens_details.cached_tokens
      number, usage.total_tokens, usage.total_tokens number]
  POST /v1/embeddings: [data, data.*.embedding, data.*.embedding.* number, data.*.index, data.*.index
      number, data.*.object, data.*.object string, header x-content-type-options, header x-frame-options,
    header x-request-id, model, model string, object, object string, usage, usage.prompt_tokens,
    usage.prompt_tokens number, usage.total_tokens, usage.total_tokens number]
  POST /v1/messages: [content, content.*.id, content.*.id string, content.*.input, content.*.input.city,
    content.*.input.city string, content.*.input.offset, content.*.input.offset number, content.*.name,
    content.*.name string, content.*.signature, content.*.signature string, content.*.text,
    content.*.text string, content.*.thinking, content.*.thinking string, content.*.type, content.*.type
      string, header x-accel-buffering, header x-content-type-options, header x-frame-options,
    header x-request-id, id, id string, model, model string, role, role string, stop_reason,
    stop_reason string, stop_sequence, type, type string, usage, usage.cache_creation_input_tokens,
    usage.cache_creation_input_tokens number, usage.cache_read_input_tokens, usage.cache_read_input_tokens
      number, usage.input_tokens, usage.input_tokens number, usage.output_tokens, usage.output_tokens
      number, usage.output_tokens_details, usage.output_tokens_details.thinking_tokens, usage.output_tokens_details.thinking_tokens
      number]
  POST /v1/messages 400: [error, error.message, error.message string, error.type, error.type
      string, header x-content-type-options, header x-frame-options, header x-request-id, type,
    type string]
  POST /v1/messages event content_block_delta: [delta, delta.partial_json, delta.partial_json
      string, delta.signature, delta.signature string, delta.text, delta.text string, delta.thinking,
    delta.thinking string, delta.type, delta.type string, index, index number, type, type string]
  POST /v1/messages event content_block_start: [content_block, content_block.id, content_block.id
      string, content_block.input, content_block.name, content_block.name string, content_block.signature,
    content_block.signature string, content_block.text, content_block.text string, content_block.thinking,
    content_block.thinking string, content_block.type, content_block.type string, index, index
      number, type, type string]
  POST /v1/messages event content_block_stop: [index, index number, type, type string]
  POST /v1/messages event message_delta: [delta, delta.stop_reason, delta.stop_reason string,
    delta.stop_sequence, type, type string, usage, usage.cache_creation_input_tokens, usage.cache_creation_input_tokens
      number, usage.cache_read_input_tokens, usage.cache_read_input_tokens number, usage.input_tokens,
    usage.input_tokens number, usage.output_tokens, usage.output_tokens number, usage.output_tokens_details,
    usage.output_tokens_details.thinking_tokens, usage.output_tokens_details.thinking_tokens
      number]
  POST /v1/messages event message_start: [message, message.content, message.id, message.id string,
    message.model, message.model string, message.role, message.role string, message.stop_reason,
    message.stop_sequence, message.type, message.type string, message.usage, message.usage.cache_creation_input_tokens,
    message.usage.cache_creation_input_tokens number, message.usage.cache_read_input_tokens,
    message.usage.cache_read_input_tokens number, message.usage.input_tokens, message.usage.input_tokens
      number, message.usage.output_tokens, message.usage.output_tokens number, message.usage.output_tokens_details,
    message.usage.output_tokens_details.thinking_tokens, message.usage.output_tokens_details.thinking_tokens
      number, type, type string]
  POST /v1/messages event message_stop: [type, type string]
  POST /v1/messages/count_tokens: [header x-content-type-options, header x-frame-options, header
      x-request-id, input_tokens, input_tokens number]
  POST /v1/rerank: [header x-content-type-options, header x-frame-options, header x-request-id,
    id, id string, meta, meta.tokens, meta.tokens.input_tokens, meta.tokens.input_tokens number,
    model, model string, results, results.*.document, results.*.document.text, results.*.document.text
      string, results.*.index, results.*.index number, results.*.relevance_score, results.*.relevance_score
      number, usage, usage.total_tokens, usage.total_tokens number]
  POST /v1/responses: [background, background boolean, completed_at, completed_at number, created_at,
    created_at number, error, header x-accel-buffering, header x-content-type-options, header
      x-frame-options, header x-request-id, id, id string, incomplete_details, incomplete_details.reason,
    incomplete_details.reason string, instructions, max_output_tokens, max_output_tokens number,
    metadata, model, model string, object, object string, output, output.*.arguments, output.*.arguments
      string, output.*.call_id, output.*.call_id string, output.*.content, output.*.content.*.annotations,
    output.*.content.*.logprobs, output.*.content.*.logprobs.*.bytes, output.*.content.*.logprobs.*.bytes.*
      number, output.*.content.*.logprobs.*.logprob, output.*.content.*.logprobs.*.logprob number,
    output.*.content.*.logprobs.*.token, output.*.content.*.logprobs.*.token string, output.*.content.*.logprobs.*.top_logprobs,
    output.*.content.*.logprobs.*.top_logprobs.*.bytes, output.*.content.*.logprobs.*.top_logprobs.*.bytes.*
      number, output.*.content.*.logprobs.*.top_logprobs.*.logprob, output.*.content.*.logprobs.*.top_logprobs.*.logprob
      number, output.*.content.*.logprobs.*.top_logprobs.*.token, output.*.content.*.logprobs.*.top_logprobs.*.token
      string, output.*.content.*.text, output.*.content.*.text string, output.*.content.*.type,
    output.*.content.*.type string, output.*.id, output.*.id string, output.*.name, output.*.name
      string, output.*.role, output.*.role string, output.*.status, output.*.status string,
    output.*.summary, output.*.type, output.*.type string, parallel_tool_calls, parallel_tool_calls
      boolean, previous_response_id, reasoning, reasoning.effort, status, status string, store,
    store boolean, temperature, temperature number, text, text.format, text.format.type, text.format.type
      string, tool_choice, tool_choice string, tools, tools.*.description, tools.*.description
      string, tools.*.name, tools.*.name string, tools.*.parameters, tools.*.parameters.properties,
    tools.*.parameters.properties.city, tools.*.parameters.properties.city.type, tools.*.parameters.properties.city.type
      string, tools.*.parameters.properties.offset, tools.*.parameters.properties.offset.type,
    tools.*.parameters.properties.offset.type string, tools.*.parameters.required, tools.*.parameters.required.*
      string, tools.*.parameters.type, tools.*.parameters.type string, tools.*.strict, tools.*.strict
      boolean, tools.*.type, tools.*.type string, top_logprobs, top_logprobs number, top_p,
    truncation, truncation string, usage, usage.input_tokens, usage.input_tokens number, usage.input_tokens_details,
    usage.input_tokens_details.cache_write_tokens, usage.input_tokens_details.cache_write_tokens
      number, usage.input_tokens_details.cached_tokens, usage.input_tokens_details.cached_tokens
      number, usage.output_tokens, usage.output_tokens number, usage.output_tokens_details,
    usage.output_tokens_details.reasoning_tokens, usage.output_tokens_details.reasoning_tokens
      number, usage.total_tokens, usage.total_tokens number]
  POST /v1/responses event response.completed: [response, response.background, response.background
      boolean, response.completed_at, response.completed_at number, response.created_at, response.created_at
      number, response.error, response.id, response.id string, response.incomplete_details,
    response.instructions, response.max_output_tokens, response.metadata, response.model, response.model
      string, response.object, response.object string, response.output, response.output.*.arguments,
    response.output.*.arguments string, response.output.*.call_id, response.output.*.call_id
      string, response.output.*.content, response.output.*.content.*.annotations, response.output.*.content.*.logprobs,
    response.output.*.content.*.logprobs.*.bytes, response.output.*.content.*.logprobs.*.bytes.*
      number, response.output.*.content.*.logprobs.*.logprob, response.output.*.content.*.logprobs.*.logprob
      number, response.output.*.content.*.logprobs.*.token, response.output.*.content.*.logprobs.*.token
      string, response.output.*.content.*.logprobs.*.top_logprobs, response.output.*.content.*.logprobs.*.top_logprobs.*.bytes,
    response.output.*.content.*.logprobs.*.top_logprobs.*.bytes.* number, response.output.*.content.*.logprobs.*.top_logprobs.*.logprob,
    response.output.*.content.*.logprobs.*.top_logprobs.*.logprob number, response.output.*.content.*.logprobs.*.top_logprobs.*.token,
    response.output.*.content.*.logprobs.*.top_logprobs.*.token string, response.output.*.content.*.text,
    response.output.*.content.*.text string, response.output.*.content.*.type, response.output.*.content.*.type
      string, response.output.*.id, response.output.*.id string, response.output.*.name, response.output.*.name
      string, response.output.*.role, response.output.*.role string, response.output.*.status,
    response.output.*.status string, response.output.*.summary, response.output.*.type, response.output.*.type
      string, response.parallel_tool_calls, response.parallel_tool_calls boolean, response.previous_response_id,
    response.reasoning, response.reasoning.effort, response.status, response.status string,
    response.store, response.store boolean, response.temperature, response.temperature number,
    response.text, response.text.format, response.text.format.type, response.text.format.type
      string, response.tool_choice, response.tool_choice string, response.tools, response.tools.*.description,
    response.tools.*.description string, response.tools.*.name, response.tools.*.name string,
    response.tools.*.parameters, response.tools.*.parameters.properties, response.tools.*.parameters.properties.city,
    response.tools.*.parameters.properties.city.type, response.tools.*.parameters.properties.city.type
      string, response.tools.*.parameters.properties.offset, response.tools.*.parameters.properties.offset.type,
    response.tools.*.parameters.properties.offset.type string, response.tools.*.parameters.required,
    response.tools.*.parameters.required.* string, response.tools.*.parameters.type, response.tools.*.parameters.type
      string, response.tools.*.strict, response.tools.*.strict boolean, response.tools.*.type,
    response.tools.*.type string, response.top_logprobs, response.top_logprobs number, response.top_p,
    response.truncation, response.truncation string, response.usage, response.usage.input_tokens,
    response.usage.input_tokens number, response.usage.input_tokens_details, response.usage.input_tokens_details.cache_write_tokens,
    response.usage.input_tokens_details.cache_write_tokens number, response.usage.input_tokens_details.cached_tokens,
    response.usage.input_tokens_details.cached_tokens number, response.usage.output_tokens,
    response.usage.output_tokens number, response.usage.output_tokens_details, response.usage.output_tokens_details.reasoning_tokens,
    response.usage.output_tokens_details.reasoning_tokens number, response.usage.total_tokens,
    response.usage.total_tokens number, sequence_number, sequence_number number, type, type
      string]
  POST /v1/responses event response.content_part.added: [content_index, content_index number,
    item_id, item_id string, output_index, output_index number, part, part.annotations, part.logprobs,
    part.text, part.text string, part.type, part.type string, sequence_number, sequence_number
      number, type, type string]
  POST /v1/responses event response.content_part.done: [content_index, content_index number,
    item_id, item_id string, output_index, output_index number, part, part.annotations, part.logprobs,
    part.logprobs.*.bytes, part.logprobs.*.bytes.* number, part.logprobs.*.logprob, part.logprobs.*.logprob
      number, part.logprobs.*.token, part.logprobs.*.token string, part.logprobs.*.top_logprobs,
    part.logprobs.*.top_logprobs.*.bytes, part.logprobs.*.top_logprobs.*.bytes.* number, part.logprobs.*.top_logprobs.*.logprob,
    part.logprobs.*.top_logprobs.*.logprob number, part.logprobs.*.top_logprobs.*.token, part.logprobs.*.top_logprobs.*.token
      string, part.text, part.text string, part.type, part.type string, sequence_number, sequence_number
      number, type, type string]
  POST /v1/responses event response.created: [response, response.background, response.background
      boolean, response.completed_at, response.created_at, response.created_at number, response.error,
    response.id, response.id string, response.incomplete_details, response.instructions, response.max_output_tokens,
    response.max_output_tokens number, response.metadata, response.model, response.model string,
    response.object, response.object string, response.output, response.parallel_tool_calls,
    response.parallel_tool_calls boolean, response.previous_response_id, response.reasoning,
    response.reasoning.effort, response.status, response.status string, response.store, response.store
      boolean, response.temperature, response.temperature number, response.text, response.text.format,
    response.text.format.type, response.text.format.type string, response.tool_choice, response.tool_choice
      string, response.tools, response.tools.*.description, response.tools.*.description string,
    response.tools.*.name, response.tools.*.name string, response.tools.*.parameters, response.tools.*.parameters.properties,
    response.tools.*.parameters.properties.city, response.tools.*.parameters.properties.city.type,
    response.tools.*.parameters.properties.city.type string, response.tools.*.parameters.properties.offset,
    response.tools.*.parameters.properties.offset.type, response.tools.*.parameters.properties.offset.type
      string, response.tools.*.parameters.required, response.tools.*.parameters.required.* string,
    response.tools.*.parameters.type, response.tools.*.parameters.type string, response.tools.*.strict,
    response.tools.*.strict boolean, response.tools.*.type, response.tools.*.type string, response.top_logprobs,
    response.top_logprobs number, response.top_p, response.truncation, response.truncation string,
    response.usage, sequence_number, sequence_number number, type, type string]
  POST /v1/responses event response.function_call_arguments.delta: [delta, delta string, item_id,
    item_id string, output_index, output_index number, sequence_number, sequence_number number,
    type, type string]
  POST /v1/responses event response.function_call_arguments.done: [arguments, arguments string,
    item_id, item_id string, name, name string, output_index, output_index number, sequence_number,
    sequence_number number, type, type string]
  POST /v1/responses event response.in_progress: [response, response.background, response.background
      boolean, response.completed_at, response.created_at, response.created_at number, response.error,
    response.id, response.id string, response.incomplete_details, response.instructions, response.max_output_tokens,
    response.max_output_tokens number, response.metadata, response.model, response.model string,
    response.object, response.object string, response.output, response.parallel_tool_calls,
    response.parallel_tool_calls boolean, response.previous_response_id, response.reasoning,
    response.reasoning.effort, response.status, response.status string, response.store, response.store
      boolean, response.temperature, response.temperature number, response.text, response.text.format,
    response.text.format.type, response.text.format.type string, response.tool_choice, response.tool_choice
      string, response.tools, response.tools.*.description, response.tools.*.description string,
    response.tools.*.name, response.tools.*.name string, response.tools.*.parameters, response.tools.*.parameters.properties,
    response.tools.*.parameters.properties.city, response.tools.*.parameters.properties.city.type,
    response.tools.*.parameters.properties.city.type string, response.tools.*.parameters.properties.offset,
    response.tools.*.parameters.properties.offset.type, response.tools.*.parameters.properties.offset.type
      string, response.tools.*.parameters.required, response.tools.*.parameters.required.* string,
    response.tools.*.parameters.type, response.tools.*.parameters.type string, response.tools.*.strict,
    response.tools.*.strict boolean, response.tools.*.type, response.tools.*.type string, response.top_logprobs,
    response.top_logprobs number, response.top_p, response.truncation, response.truncation string,
    response.usage, sequence_number, sequence_number number, type, type string]
  POST /v1/responses event response.incomplete: [response, response.background, response.background
      boolean, response.completed_at, response.created_at, response.created_at number, response.error,
    response.id, response.id string, response.incomplete_details, response.incomplete_details.reason,
    response.incomplete_details.reason string, response.instructions, response.max_output_tokens,
    response.max_output_tokens number, response.metadata, response.model, response.model string,
    response.object, response.object string, response.output, response.output.*.content, response.output.*.content.*.annotations,
    response.output.*.content.*.logprobs, response.output.*.content.*.text, response.output.*.content.*.text
      string, response.output.*.content.*.type, response.output.*.content.*.type string, response.output.*.id,
    response.output.*.id string, response.output.*.role, response.output.*.role string, response.output.*.status,
    response.output.*.status string, response.output.*.type, response.output.*.type string,
    response.parallel_tool_calls, response.parallel_tool_calls boolean, response.previous_response_id,
    response.reasoning, response.reasoning.effort, response.status, response.status string,
    response.store, response.store boolean, response.temperature, response.temperature number,
    response.text, response.text.format, response.text.format.type, response.text.format.type
      string, response.tool_choice, response.tool_choice string, response.tools, response.tools.*.description,
    response.tools.*.description string, response.tools.*.name, response.tools.*.name string,
    response.tools.*.parameters, response.tools.*.parameters.properties, response.tools.*.parameters.properties.city,
    response.tools.*.parameters.properties.city.type, response.tools.*.parameters.properties.city.type
      string, response.tools.*.parameters.properties.offset, response.tools.*.parameters.properties.offset.type,
    response.tools.*.parameters.properties.offset.type string, response.tools.*.parameters.required,
    response.tools.*.parameters.required.* string, response.tools.*.parameters.type, response.tools.*.parameters.type
      string, response.tools.*.strict, response.tools.*.strict boolean, response.tools.*.type,
    response.tools.*.type string, response.top_logprobs, response.top_logprobs number, response.top_p,
    response.truncation, response.truncation string, response.usage, response.usage.input_tokens,
    response.usage.input_tokens number, response.usage.input_tokens_details, response.usage.input_tokens_details.cache_write_tokens,
    response.usage.input_tokens_details.cache_write_tokens number, response.usage.input_tokens_details.cached_tokens,
    response.usage.input_tokens_details.cached_tokens number, response.usage.output_tokens,
    response.usage.output_tokens number, response.usage.output_tokens_details, response.usage.output_tokens_details.reasoning_tokens,
    response.usage.output_tokens_details.reasoning_tokens number, response.usage.total_tokens,
    response.usage.total_tokens number, sequence_number, sequence_number number, type, type
      string]
  POST /v1/responses event response.output_item.added: [item, item.arguments, item.arguments
      string, item.call_id, item.call_id string, item.content, item.id, item.id string, item.name,
    item.name string, item.role, item.role string, item.status, item.status string, item.summary,
    item.type, item.type string, output_index, output_index number, sequence_number, sequence_number
      number, type, type string]
  POST /v1/responses event response.output_item.done: [item, item.arguments, item.arguments
      string, item.call_id, item.call_id string, item.content, item.content.*.annotations, item.content.*.logprobs,
    item.content.*.logprobs.*.bytes, item.content.*.logprobs.*.bytes.* number, item.content.*.logprobs.*.logprob,
    item.content.*.logprobs.*.logprob number, item.content.*.logprobs.*.token, item.content.*.logprobs.*.token
      string, item.content.*.logprobs.*.top_logprobs, item.content.*.logprobs.*.top_logprobs.*.bytes,
    item.content.*.logprobs.*.top_logprobs.*.bytes.* number, item.content.*.logprobs.*.top_logprobs.*.logprob,
    item.content.*.logprobs.*.top_logprobs.*.logprob number, item.content.*.logprobs.*.top_logprobs.*.token,
    item.content.*.logprobs.*.top_logprobs.*.token string, item.content.*.text, item.content.*.text
      string, item.content.*.type, item.content.*.type string, item.id, item.id string, item.name,
    item.name string, item.role, item.role string, item.status, item.status string, item.summary,
    item.type, item.type string, output_index, output_index number, sequence_number, sequence_number
      number, type, type string]
  POST /v1/responses event response.output_text.delta: [content_index, content_index number,
    delta, delta string, item_id, item_id string, logprobs, logprobs.*.bytes, logprobs.*.bytes.*
      number, logprobs.*.logprob, logprobs.*.logprob number, logprobs.*.token, logprobs.*.token
      string, logprobs.*.top_logprobs, logprobs.*.top_logprobs.*.bytes, logprobs.*.top_logprobs.*.bytes.*
      number, logprobs.*.top_logprobs.*.logprob, logprobs.*.top_logprobs.*.logprob number, logprobs.*.top_logprobs.*.token,
    logprobs.*.top_logprobs.*.token string, output_index, output_index number, sequence_number,
    sequence_number number, type, type string]
  POST /v1/responses event response.output_text.done: [content_index, content_index number,
    item_id, item_id string, logprobs, logprobs.*.bytes, logprobs.*.bytes.* number, logprobs.*.logprob,
    logprobs.*.logprob number, logprobs.*.token, logprobs.*.token string, logprobs.*.top_logprobs,
    logprobs.*.top_logprobs.*.bytes, logprobs.*.top_logprobs.*.bytes.* number, logprobs.*.top_logprobs.*.logprob,
    logprobs.*.top_logprobs.*.logprob number, logprobs.*.top_logprobs.*.token, logprobs.*.top_logprobs.*.token
      string, output_index, output_index number, sequence_number, sequence_number number, text,
    text string, type, type string]
  POST /v1/responses event response.reasoning_text.delta: [content_index, content_index number,
    delta, delta string, item_id, item_id string, output_index, output_index number, sequence_number,
    sequence_number number, type, type string]
  POST /v1/responses event response.reasoning_text.done: [content_index, content_index number,
    item_id, item_id string, output_index, output_index number, sequence_number, sequence_number
      number, text, text string, type, type string]
  POST /v1/responses/input_tokens: [header x-content-type-options, header x-frame-options, header
      x-request-id, input_tokens, input_tokens number, object, object string]
  POST /v1/threads: [created_at, created_at number, header x-content-type-options, header x-frame-options,
    header x-request-id, id, id string, metadata, object, object string, tool_resources]
  POST /v1/threads/{thread}/messages: [assistant_id, attachments, completed_at, content, content.*.text,
    content.*.text.annotations, content.*.text.value, content.*.text.value string, content.*.type,
    content.*.type string, created_at, created_at number, header x-content-type-options, header
      x-frame-options, header x-request-id, id, id string, incomplete_at, incomplete_details,
    metadata, object, object string, role, role string, run_id, status, status string, thread_id,
    thread_id string]
  POST /v1/threads/{thread}/runs: [header x-accel-buffering, header x-content-type-options,
    header x-frame-options, header x-request-id]
  POST /v1/threads/{thread}/runs event thread.message.completed: [assistant_id, assistant_id
      string, attachments, completed_at, completed_at number, content, content.*.text, content.*.text.annotations,
    content.*.text.value, content.*.text.value string, content.*.type, content.*.type string,
    created_at, created_at number, id, id string, incomplete_at, incomplete_details, metadata,
    object, object string, role, role string, run_id, run_id string, status, status string,
    thread_id, thread_id string]
  POST /v1/threads/{thread}/runs event thread.message.created: [assistant_id, assistant_id string,
    attachments, completed_at, content, created_at, created_at number, id, id string, incomplete_at,
    incomplete_details, metadata, object, object string, role, role string, run_id, run_id string,
    status, status string, thread_id, thread_id string]
  POST /v1/threads/{thread}/runs event thread.message.delta: [delta, delta.content, delta.content.*.index,
    delta.content.*.index number, delta.content.*.text, delta.content.*.text.annotations, delta.content.*.text.value,
    delta.content.*.text.value string, delta.content.*.type, delta.content.*.type string, id,
    id string, object, object string]
  POST /v1/threads/{thread}/runs event thread.message.in_progress: [assistant_id, assistant_id
      string, attachments, completed_at, content, created_at, created_at number, id, id string,
    incomplete_at, incomplete_details, metadata, object, object string, role, role string, run_id,
    run_id string, status, status string, thread_id, thread_id string]
  POST /v1/threads/{thread}/runs event thread.run.created: [assistant_id, assistant_id string,
    cancelled_at, completed_at, created_at, created_at number, expires_at, failed_at, id, id
      string, incomplete_details, instructions, instructions string, last_error, max_completion_tokens,
    max_prompt_tokens, metadata, model, model string, object, object string, parallel_tool_calls,
    parallel_tool_calls boolean, required_action, response_format, started_at, status, status
      string, temperature, temperature number, thread_id, thread_id string, tool_choice, tool_choice
      string, tools, tools.*.function, tools.*.function.description, tools.*.function.description
      string, tools.*.function.name, tools.*.function.name string, tools.*.function.parameters,
    tools.*.function.parameters.properties, tools.*.function.parameters.properties.city, tools.*.function.parameters.properties.city.type,
    tools.*.function.parameters.properties.city.type string, tools.*.function.parameters.properties.offset,
    tools.*.function.parameters.properties.offset.type, tools.*.function.parameters.properties.offset.type
      string, tools.*.function.parameters.required, tools.*.function.parameters.required.* string,
    tools.*.function.parameters.type, tools.*.function.parameters.type string, tools.*.type,
    tools.*.type string, top_p, truncation_strategy, truncation_strategy.last_messages, truncation_strategy.type,
    truncation_strategy.type string, usage]
  POST /v1/threads/{thread}/runs event thread.run.in_progress: [assistant_id, assistant_id string,
    cancelled_at, completed_at, created_at, created_at number, expires_at, failed_at, id, id
      string, incomplete_details, instructions, instructions string, last_error, max_completion_tokens,
    max_prompt_tokens, metadata, model, model string, object, object string, parallel_tool_calls,
    parallel_tool_calls boolean, required_action, response_format, started_at, started_at number,
    status, status string, temperature, temperature number, thread_id, thread_id string, tool_choice,
    tool_choice string, tools, tools.*.function, tools.*.function.description, tools.*.function.description
      string, tools.*.function.name, tools.*.function.name string, tools.*.function.parameters,
    tools.*.function.parameters.properties, tools.*.function.parameters.properties.city, tools.*.function.parameters.properties.city.type,
    tools.*.function.parameters.properties.city.type string, tools.*.function.parameters.properties.offset,
    tools.*.function.parameters.properties.offset.type, tools.*.function.parameters.properties.offset.type
      string, tools.*.function.parameters.required, tools.*.function.parameters.required.* string,
    tools.*.function.parameters.type, tools.*.function.parameters.type string, tools.*.type,
    tools.*.type string, top_p, truncation_strategy, truncation_strategy.last_messages, truncation_strategy.type,
    truncation_strategy.type string, usage]
  POST /v1/threads/{thread}/runs event thread.run.queued: [assistant_id, assistant_id string,
    cancelled_at, completed_at, created_at, created_at number, expires_at, failed_at, id, id
      string, incomplete_details, instructions, instructions string, last_error, max_completion_tokens,
    max_prompt_tokens, metadata, model, model string, object, object string, parallel_tool_calls,
    parallel_tool_calls boolean, required_action, response_format, started_at, status, status
      string, temperature, temperature number, thread_id, thread_id string, tool_choice, tool_choice
      string, tools, tools.*.function, tools.*.function.description, tools.*.function.description
      string, tools.*.function.name, tools.*.function.name string, tools.*.function.parameters,
    tools.*.function.parameters.properties, tools.*.function.parameters.properties.city, tools.*.function.parameters.properties.city.type,
    tools.*.function.parameters.properties.city.type string, tools.*.function.parameters.properties.offset,
    tools.*.function.parameters.properties.offset.type, tools.*.function.parameters.properties.offset.type
      string, tools.*.function.parameters.required, tools.*.function.parameters.required.* string,
    tools.*.function.parameters.type, tools.*.function.parameters.type string, tools.*.type,
    tools.*.type string, top_p, truncation_strategy, truncation_strategy.last_messages, truncation_strategy.type,
    truncation_strategy.type string, usage]
  POST /v1/threads/{thread}/runs event thread.run.requires_action: [assistant_id, assistant_id
      string, cancelled_at, completed_at, created_at, created_at number, expires_at, expires_at
      number, failed_at, id, id string, incomplete_details, instructions, instructions string,
    last_error, max_completion_tokens, max_prompt_tokens, metadata, model, model string, object,
    object string, parallel_tool_calls, parallel_tool_calls boolean, required_action, required_action.submit_tool_outputs,
    required_action.submit_tool_outputs.tool_calls, required_action.submit_tool_outputs.tool_calls.*.function,
    required_action.submit_tool_outputs.tool_calls.*.function.arguments, required_action.submit_tool_outputs.tool_calls.*.function.arguments
      string, required_action.submit_tool_outputs.tool_calls.*.function.name, required_action.submit_tool_outputs.tool_calls.*.function.name
      string, required_action.submit_tool_outputs.tool_calls.*.id, required_action.submit_tool_outputs.tool_calls.*.id
      string, required_action.submit_tool_outputs.tool_calls.*.type, required_action.submit_tool_outputs.tool_calls.*.type
      string, required_action.type, required_action.type string, response_format, started_at,
    started_at number, status, status string, temperature, temperature number, thread_id, thread_id
      string, tool_choice, tool_choice string, tools, tools.*.function, tools.*.function.description,
    tools.*.function.description string, tools.*.function.name, tools.*.function.name string,
    tools.*.function.parameters, tools.*.function.parameters.properties, tools.*.function.parameters.properties.city,
    tools.*.function.parameters.properties.city.type, tools.*.function.parameters.properties.city.type
      string, tools.*.function.parameters.properties.offset, tools.*.function.parameters.properties.offset.type,
    tools.*.function.parameters.properties.offset.type string, tools.*.function.parameters.required,
    tools.*.function.parameters.required.* string, tools.*.function.parameters.type, tools.*.function.parameters.type
      string, tools.*.type, tools.*.type string, top_p, truncation_strategy, truncation_strategy.last_messages,
    truncation_strategy.type, truncation_strategy.type string, usage, usage.completion_tokens,
    usage.completion_tokens number, usage.prompt_tokens, usage.prompt_tokens number, usage.total_tokens,
    usage.total_tokens number]
  POST /v1/threads/{thread}/runs event thread.run.step.completed: [assistant_id, assistant_id
      string, completed_at, completed_at number, created_at, created_at number, id, id string,
    object, object string, run_id, run_id string, status, status string, step_details, step_details.message_creation,
    step_details.message_creation.message_id, step_details.message_creation.message_id string,
    step_details.type, step_details.type string, thread_id, thread_id string, type, type string]
  POST /v1/threads/{thread}/runs event thread.run.step.created: [assistant_id, assistant_id
      string, created_at, created_at number, id, id string, object, object string, run_id, run_id
      string, status, status string, step_details, step_details.message_creation, step_details.message_creation.message_id,
    step_details.message_creation.message_id string, step_details.tool_calls, step_details.type,
    step_details.type string, thread_id, thread_id string, type, type string]
  POST /v1/threads/{thread}/runs event thread.run.step.delta: [delta, delta.step_details, delta.step_details.tool_calls,
    delta.step_details.tool_calls.*.function, delta.step_details.tool_calls.*.function.arguments,
    delta.step_details.tool_calls.*.function.arguments string, delta.step_details.tool_calls.*.function.name,
    delta.step_details.tool_calls.*.function.name string, delta.step_details.tool_calls.*.function.output,
    delta.step_details.tool_calls.*.id, delta.step_details.tool_calls.*.id string, delta.step_details.tool_calls.*.index,
    delta.step_details.tool_calls.*.index number, delta.step_details.tool_calls.*.type, delta.step_details.tool_calls.*.type
      string, delta.step_details.type, delta.step_details.type string, id, id string, object,
    object string]
  POST /v1/threads/{thread}/runs event thread.run.step.in_progress: [assistant_id, assistant_id
      string, created_at, created_at number, id, id string, object, object string, run_id, run_id
      string, status, status string, step_details, step_details.message_creation, step_details.message_creation.message_id,
    step_details.message_creation.message_id string, step_details.tool_calls, step_details.type,
    step_details.type string, thread_id, thread_id string, type, type string]
  POST /v1/threads/{thread}/runs/{run}/submit_tool_outputs: [header x-accel-buffering, header
      x-content-type-options, header x-frame-options, header x-request-id]
  POST /v1/threads/{thread}/runs/{run}/submit_tool_outputs event thread.message.completed: [
    assistant_id, assistant_id string, attachments, completed_at, completed_at number, content,
    content.*.text, content.*.text.annotations, content.*.text.value, content.*.text.value string,
    content.*.type, content.*.type string, created_at, created_at number, id, id string, incomplete_at,
    incomplete_details, metadata, object, object string, role, role string, run_id, run_id string,
    status, status string, thread_id, thread_id string]
  POST /v1/threads/{thread}/runs/{run}/submit_tool_outputs event thread.message.created: [assistant_id,
    assistant_id string, attachments, completed_at, content, created_at, created_at number,
    id, id string, incomplete_at, incomplete_details, metadata, object, object string, role,
    role string, run_id, run_id string, status, status string, thread_id, thread_id string]
  POST /v1/threads/{thread}/runs/{run}/submit_tool_outputs event thread.message.delta: [delta,
    delta.content, delta.content.*.index, delta.content.*.index number, delta.content.*.text,
    delta.content.*.text.annotations, delta.content.*.text.value, delta.content.*.text.value
      string, delta.content.*.type, delta.content.*.type string, id, id string, object, object
      string]
  POST /v1/threads/{thread}/runs/{run}/submit_tool_outputs event thread.message.in_progress: [
    assistant_id, assistant_id string, attachments, completed_at, content, created_at, created_at
      number, id, id string, incomplete_at, incomplete_details, metadata, object, object string,
    role, role string, run_id, run_id string, status, status string, thread_id, thread_id string]
  POST /v1/threads/{thread}/runs/{run}/submit_tool_outputs event thread.run.completed: [assistant_id,
    assistant_id string, cancelled_at, completed_at, completed_at number, created_at, created_at
      number, expires_at, failed_at, id, id string, incomplete_details, instructions, instructions
      string, last_error, max_completion_tokens, max_prompt_tokens, metadata, model, model string,
    object, object string, parallel_tool_calls, parallel_tool_calls boolean, required_action,
    response_format, started_at, started_at number, status, status string, temperature, temperature
      number, thread_id, thread_id string, tool_choice, tool_choice string, tools, tools.*.function,
    tools.*.function.description, tools.*.function.description string, tools.*.function.name,
    tools.*.function.name string, tools.*.function.parameters, tools.*.function.parameters.properties,
    tools.*.function.parameters.properties.city, tools.*.function.parameters.properties.city.type,
    tools.*.function.parameters.properties.city.type string, tools.*.function.parameters.properties.offset,
    tools.*.function.parameters.properties.offset.type, tools.*.function.parameters.properties.offset.type
      string, tools.*.function.parameters.required, tools.*.function.parameters.required.* string,
    tools.*.function.parameters.type, tools.*.function.parameters.type string, tools.*.type,
    tools.*.type string, top_p, truncation_strategy, truncation_strategy.last_messages, truncation_strategy.type,
    truncation_strategy.type string, usage, usage.completion_tokens, usage.completion_tokens
      number, usage.prompt_tokens, usage.prompt_tokens number, usage.total_tokens, usage.total_tokens
      number]
  POST /v1/threads/{thread}/runs/{run}/submit_tool_outputs event thread.run.in_progress: [assistant_id,
    assistant_id string, cancelled_at, completed_at, created_at, created_at number, expires_at,
    failed_at, id, id string, incomplete_details, instructions, instructions string, last_error,
    max_completion_tokens, max_prompt_tokens, metadata, model, model string, object, object
      string, parallel_tool_calls, parallel_tool_calls boolean, required_action, response_format,
    started_at, started_at number, status, status string, temperature, temperature number, thread_id,
    thread_id string, tool_choice, tool_choice string, tools, tools.*.function, tools.*.function.description,
    tools.*.function.description string, tools.*.function.name, tools.*.function.name string,
    tools.*.function.parameters, tools.*.function.parameters.properties, tools.*.function.parameters.properties.city,
    tools.*.function.parameters.properties.city.type, tools.*.function.parameters.properties.city.type
      string, tools.*.function.parameters.properties.offset, tools.*.function.parameters.properties.offset.type,
    tools.*.function.parameters.properties.offset.type string, tools.*.function.parameters.required,
    tools.*.function.parameters.required.* string, tools.*.function.parameters.type, tools.*.function.parameters.type
      string, tools.*.type, tools.*.type string, top_p, truncation_strategy, truncation_strategy.last_messages,
    truncation_strategy.type, truncation_strategy.type string, usage, usage.completion_tokens,
    usage.completion_tokens number, usage.prompt_tokens, usage.prompt_tokens number, usage.total_tokens,
    usage.total_tokens number]
  POST /v1/threads/{thread}/runs/{run}/submit_tool_outputs event thread.run.queued: [assistant_id,
    assistant_id string, cancelled_at, completed_at, created_at, created_at number, expires_at,
    failed_at, id, id string, incomplete_details, instructions, instructions string, last_error,
    max_completion_tokens, max_prompt_tokens, metadata, model, model string, object, object
      string, parallel_tool_calls, parallel_tool_calls boolean, required_action, response_format,
    started_at, started_at number, status, status string, temperature, temperature number, thread_id,
    thread_id string, tool_choice, tool_choice string, tools, tools.*.function, tools.*.function.description,
    tools.*.function.description string, tools.*.function.name, tools.*.function.name string,
    tools.*.function.parameters, tools.*.function.parameters.properties, tools.*.function.parameters.properties.city,
    tools.*.function.parameters.properties.city.type, tools.*.function.parameters.properties.city.type
      string, tools.*.function.parameters.properties.offset, tools.*.function.parameters.properties.offset.type,
    tools.*.function.parameters.properties.offset.type string, tools.*.function.parameters.required,
    tools.*.function.parameters.required.* string, tools.*.function.parameters.type, tools.*.function.parameters.type
      string, tools.*.type, tools.*.type string, top_p, truncation_strategy, truncation_strategy.last_messages,
    truncation_strategy.type, truncation_strategy.type string, usage, usage.completion_tokens,
    usage.completion_tokens number, usage.prompt_tokens, usage.prompt_tokens number, usage.total_tokens,
    usage.total_tokens number]
  POST /v1/threads/{thread}/runs/{run}/submit_tool_outputs event thread.run.step.completed: [
    assistant_id, assistant_id string, completed_at, completed_at number, created_at, created_at
      number, id, id string, object, object string, run_id, run_id string, status, status string,
    step_details, step_details.message_creation, step_details.message_creation.message_id, step_details.message_creation.message_id
      string, step_details.tool_calls, step_details.tool_calls.*.function, step_details.tool_calls.*.function.arguments,
    step_details.tool_calls.*.function.arguments string, step_details.tool_calls.*.function.name,
    step_details.tool_calls.*.function.name string, step_details.tool_calls.*.function.output,
    step_details.tool_calls.*.function.output string, step_details.tool_calls.*.id, step_details.tool_calls.*.id
      string, step_details.tool_calls.*.type, step_details.tool_calls.*.type string, step_details.type,
    step_details.type string, thread_id, thread_id string, type, type string]
  POST /v1/threads/{thread}/runs/{run}/submit_tool_outputs event thread.run.step.created: [
    assistant_id, assistant_id string, created_at, created_at number, id, id string, object,
    object string, run_id, run_id string, status, status string, step_details, step_details.message_creation,
    step_details.message_creation.message_id, step_details.message_creation.message_id string,
    step_details.type, step_details.type string, thread_id, thread_id string, type, type string]
  POST /v1/threads/{thread}/runs/{run}/submit_tool_outputs event thread.run.step.in_progress: [
    assistant_id, assistant_id string, created_at, created_at number, id, id string, object,
    object string, run_id, run_id string, status, status string, step_details, step_details.message_creation,
    step_details.message_creation.message_id, step_details.message_creation.message_id string,
    step_details.type, step_details.type string, thread_id, thread_id string, type, type string]
  POST /v2/rerank: [header x-content-type-options, header x-frame-options, header x-request-id,
    id, id string, meta, meta.tokens, meta.tokens.input_tokens, meta.tokens.input_tokens number,
    model, model string, results, results.*.document, results.*.document.text, results.*.document.text
      string, results.*.index, results.*.index number, results.*.relevance_score, results.*.relevance_score
      number, usage, usage.total_tokens, usage.total_tokens number]
operator_replies:
  DELETE /admin/keys/{key}: [header x-content-type-options, header x-frame-options, header x-request-id,
    id, id string, status, status string]
  DELETE /admin/models/fields: [drained, drained boolean, header x-content-type-options, header
      x-frame-options, header x-request-id, model, model string, status, status string]
  GET /admin/keys: [data, data.*.admin, data.*.admin boolean, data.*.created, data.*.created
      number, data.*.id, data.*.id string, data.*.max_concurrent, data.*.max_concurrent number,
    data.*.models, data.*.models.* string, data.*.name, data.*.name string, data.*.requests_per_minute,
    data.*.requests_per_minute number, data.*.source, data.*.source string, data.*.tokens_per_day,
    data.*.tokens_per_day number, data.*.weight, data.*.weight number, header x-content-type-options,
    header x-frame-options, header x-request-id, object, object string]
  GET /admin/models: [data, data.*.accepting, data.*.accepting boolean, data.*.added, data.*.added
      boolean, data.*.download, data.*.error, data.*.in_flight, data.*.in_flight number, data.*.loaded,
    data.*.loaded boolean, data.*.max_replicas, data.*.max_replicas number, data.*.memory_bytes,
    data.*.memory_bytes number, data.*.min_replicas, data.*.min_replicas number, data.*.name,
    data.*.name string, data.*.replicas, data.*.replicas.*.device, data.*.replicas.*.device
      string, data.*.replicas.*.fallbacks, data.*.replicas.*.id, data.*.replicas.*.id string,
    data.*.replicas.*.in_flight, data.*.replicas.*.in_flight number, data.*.replicas.*.kernels,
    data.*.replicas.*.kernels string, data.*.replicas.*.kv_blocks, data.*.replicas.*.kv_blocks
      number, data.*.replicas.*.kv_blocks_used, data.*.replicas.*.kv_blocks_used number, data.*.replicas.*.node,
    data.*.replicas.*.node string, data.*.replicas.*.pid, data.*.replicas.*.pid number, data.*.replicas.*.runner,
    data.*.replicas.*.runner string, data.*.runner, data.*.runner string, data.*.state, data.*.state
      string, data.*.takes_images, data.*.takes_images boolean, data.*.task, data.*.task string,
    data.*.tool_format, data.*.tool_format string, header x-content-type-options, header x-frame-options,
    header x-request-id, object, object string]
  GET /admin/usage?key_id={key}: [data, data.*.cached_tokens, data.*.cached_tokens number, data.*.completion_tokens,
    data.*.completion_tokens number, data.*.day, data.*.day string, data.*.key_id, data.*.key_id
      string, data.*.key_name, data.*.key_name string, data.*.model, data.*.model string, data.*.prompt_tokens,
    data.*.prompt_tokens number, data.*.requests, data.*.requests number, data.*.total_tokens,
    data.*.total_tokens number, header x-content-type-options, header x-frame-options, header
      x-request-id, object, object string]
  GET /api/v1/halt: [header x-content-type-options, header x-frame-options, header x-request-id,
    terminated, terminated boolean]
  GET /api/v1/health: [all_models_loaded, all_models_loaded.*.checkpoint, all_models_loaded.*.checkpoint
      string, all_models_loaded.*.model_name, all_models_loaded.*.model_name string, all_models_loaded.*.recipe,
    all_models_loaded.*.recipe string, checkpoint_loaded, checkpoint_loaded string, header x-content-type-options,
    header x-frame-options, header x-request-id, model_loaded, model_loaded string, status,
    status string]
  GET /api/v1/models: [data, data.*.checkpoint, data.*.checkpoint string, data.*.created, data.*.created
      number, data.*.id, data.*.id string, data.*.object, data.*.object string, data.*.owned_by,
    data.*.owned_by string, data.*.recipe, data.*.recipe string, data.*.task, data.*.task string,
    header x-content-type-options, header x-frame-options, header x-request-id, object, object
      string]
  GET /api/v1/stats: [decode_token_times, decode_token_times.* number, header x-content-type-options,
    header x-frame-options, header x-request-id, input_tokens, input_tokens number, output_tokens,
    output_tokens number, time_to_first_token, time_to_first_token number, tokens_per_second,
    tokens_per_second number]
  GET /health: [header x-content-type-options, header x-frame-options, header x-request-id,
    status, status string]
  GET /ready: [header x-content-type-options, header x-frame-options, header x-request-id, models,
    models.* string, status, status string]
  POST /admin/keys: [admin, admin boolean, created, created number, header x-content-type-options,
    header x-frame-options, header x-request-id, id, id string, key, key string, max_concurrent,
    max_concurrent number, models, models.* string, name, name string, requests_per_minute,
    requests_per_minute number, source, source string, tokens_per_day, tokens_per_day number,
    weight, weight number]
  POST /admin/keys/{key}: [admin, admin boolean, created, created number, header x-content-type-options,
    header x-frame-options, header x-request-id, id, id string, max_concurrent, max_concurrent
      number, models, models.* string, name, name string, requests_per_minute, requests_per_minute
      number, source, source string, tokens_per_day, tokens_per_day number, weight, weight number]
  POST /admin/models: [header x-content-type-options, header x-frame-options, header x-request-id,
    model, model string, status, status string]
  POST /admin/models/fields/unload: [drained, drained boolean, header x-content-type-options,
    header x-frame-options, header x-request-id, model, model string, status, status string]
  POST /admin/models/scripted/load: [header x-content-type-options, header x-frame-options,
    header x-request-id, model, model string, status, status string]
  POST /api/v1/completions: [choices, choices.*.finish_reason, choices.*.finish_reason string,
    choices.*.index, choices.*.index number, choices.*.logprobs, choices.*.text, choices.*.text
      string, created, created number, header x-content-type-options, header x-frame-options,
    header x-request-id, id, id string, model, model string, object, object string, system_fingerprint,
    system_fingerprint string, usage, usage.completion_tokens, usage.completion_tokens number,
    usage.completion_tokens_details, usage.completion_tokens_details.reasoning_tokens, usage.completion_tokens_details.reasoning_tokens
      number, usage.prompt_tokens, usage.prompt_tokens number, usage.prompt_tokens_details,
    usage.prompt_tokens_details.cached_tokens, usage.prompt_tokens_details.cached_tokens number,
    usage.total_tokens, usage.total_tokens number]
  POST /api/v1/load: [header x-content-type-options, header x-frame-options, header x-request-id,
    message, message string, status, status string]
  POST /api/v1/load 422: [detail, detail string, header x-content-type-options, header x-frame-options,
    header x-request-id]
  POST /api/v1/pull: [header x-accel-buffering, header x-content-type-options, header x-frame-options,
    header x-request-id, message, message string, status, status string]
  POST /api/v1/pull event complete: [message, message string, percent, percent number, status,
    status string]
  POST /api/v1/pull event progress: [bytes_downloaded, bytes_downloaded number, bytes_total,
    bytes_total number, percent, percent number]
  POST /api/v1/unload: [header x-content-type-options, header x-frame-options, header x-request-id,
    message, message string, status, status string]
  POST /v1/completions: [choices, choices.*.finish_reason, choices.*.finish_reason string, choices.*.index,
    choices.*.index number, choices.*.logprobs, choices.*.text, choices.*.text string, created,
    created number, header x-content-type-options, header x-frame-options, header x-ratelimit-limit-requests,
    header x-ratelimit-limit-tokens, header x-ratelimit-remaining-requests, header x-ratelimit-remaining-tokens,
    header x-ratelimit-reset-requests, header x-ratelimit-reset-tokens, header x-request-id,
    id, id string, model, model string, object, object string, system_fingerprint, system_fingerprint
      string, usage, usage.completion_tokens, usage.completion_tokens number, usage.completion_tokens_details,
    usage.completion_tokens_details.reasoning_tokens, usage.completion_tokens_details.reasoning_tokens
      number, usage.prompt_tokens, usage.prompt_tokens number, usage.prompt_tokens_details,
    usage.prompt_tokens_details.cached_tokens, usage.prompt_tokens_details.cached_tokens number,
    usage.total_tokens, usage.total_tokens number]
  POST /v1/completions 401: [error, error.code, error.code string, error.message, error.message
      string, error.param, error.type, error.type string, header www-authenticate, header x-content-type-options,
    header x-frame-options, header x-request-id]
  POST /v1/completions 429: [error, error.code, error.code string, error.message, error.message
      string, error.param, error.param string, error.type, error.type string, header retry-after,
    header x-content-type-options, header x-frame-options, header x-ratelimit-limit-requests,
    header x-ratelimit-limit-tokens, header x-ratelimit-remaining-requests, header x-ratelimit-remaining-tokens,
    header x-ratelimit-reset-requests, header x-ratelimit-reset-tokens, header x-request-id]
python_names:
  deployments.app:build: [called with (args)]
  deployments.cli.main:main: [called with ()]
  deployments.proxy:middlewares: [called with ()]
request_fields:
  GET /admin/usage: ['?end', '?key_id', '?model', '?start']
  GET /api/v0/responses/{response_id}: ['?starting_after', '?stream']
  GET /api/v0/responses/{response_id}/input_items: ['?after', '?before', '?limit', '?order']
  GET /api/v1/responses/{response_id}: ['?starting_after', '?stream']
  GET /api/v1/responses/{response_id}/input_items: ['?after', '?before', '?limit', '?order']
  GET /flush_cache: ['?model']
  GET /get_model_info: ['?model']
  GET /get_server_info: ['?model']
  GET /metrics: ['?format']
  GET /model_info: ['?model']
  GET /server_info: ['?model']
  GET /v1/assistants: ['?after', '?before', '?limit', '?order']
  GET /v1/responses/{response_id}: ['?starting_after', '?stream']
  GET /v1/responses/{response_id}/input_items: ['?after', '?before', '?limit', '?order']
  GET /v1/threads/{thread_id}/messages: ['?after', '?before', '?limit', '?order', '?run_id']
  GET /v1/threads/{thread_id}/runs: ['?after', '?before', '?limit', '?order']
  GET /v1/threads/{thread_id}/runs/{run_id}/steps: ['?after', '?before', '?limit', '?order']
  POST /abort_request: [abort_all, abort_all boolean, rid, rid string]
  POST /admin/keys: [admin, admin boolean, max_concurrent, max_concurrent integer, models, models
      array, models.* string, name, name string, requests_per_minute, requests_per_minute integer,
    tokens_per_day, tokens_per_day integer, weight, weight number]
  POST /admin/keys/{key_id}: [max_concurrent, max_concurrent integer, models, models array,
    models.* string, name, name string, requests_per_minute, requests_per_minute integer, tokens_per_day,
    tokens_per_day integer, weight, weight number]
  POST /admin/models: [chat_template, chat_template string, draft_model, draft_model string,
    images, images boolean, kv_cache_gb, kv_cache_gb number, load, load string, load=manual,
    load=on_demand, load=startup, max_batch_size, max_batch_size integer, max_context, max_context
      integer, max_generation_tokens, max_generation_tokens integer, max_prompt_tokens, max_prompt_tokens
      integer, max_queued_requests, max_queued_requests integer, max_replicas, max_replicas
      integer, max_step_tokens, max_step_tokens integer, min_replicas, min_replicas integer,
    name, name string, num_cpus, num_cpus number, num_gpus, num_gpus number, num_threads, num_threads
      integer, quantization, quantization string, quantization=int8, quantization=none, revision,
    revision string, scale_down_after_s, scale_down_after_s number, source, source string, speculation,
    speculation string, speculation=always, speculation=auto, speculation=none, target_ongoing_requests,
    target_ongoing_requests number, truncation, truncation string, truncation=auto, truncation=disabled]
  POST /admin/models/{name}/load: [max_generation_tokens, max_generation_tokens integer, max_prompt_tokens,
    max_prompt_tokens integer, max_replicas, max_replicas integer, min_replicas, min_replicas
      integer, opens_thinking, opens_thinking boolean]
  POST /api/v0/chat/completions: [add_generation_prompt, add_generation_prompt boolean, audio,
    chat_template_kwargs, chat_template_kwargs object, choice, choice array, choice.* string,
    continue_final_message, continue_final_message boolean, ebnf, ebnf string, frequency_penalty,
    frequency_penalty number, function_call, functions, functions array, generation_config,
    generation_config object, generation_config.do_sample, generation_config.do_sample boolean,
    generation_config.eos_token_id, generation_config.eos_token_id array, generation_config.eos_token_id.*
      integer, generation_config.max_new_tokens, generation_config.max_new_tokens integer, generation_config.min_new_tokens,
    generation_config.min_new_tokens integer, generation_config.min_p, generation_config.min_p
      number, generation_config.num_beams, generation_config.num_beams integer, generation_config.num_beams=1,
    generation_config.repetition_penalty, generation_config.repetition_penalty number, generation_config.stop_strings,
    generation_config.stop_strings array, generation_config.stop_strings string, generation_config.stop_strings.*
      string, generation_config.temperature, generation_config.temperature number, generation_config.top_k,
    generation_config.top_k integer, generation_config.top_p, generation_config.top_p number,
    grammar, grammar string, guided_choice, guided_choice array, guided_choice.* string, guided_grammar,
    guided_grammar string, guided_json, guided_json object, guided_regex, guided_regex string,
    ignore_eos, ignore_eos boolean, logit_bias, logit_bias object, logit_bias.* number, logprobs,
    logprobs boolean, max_completion_tokens, max_completion_tokens integer, max_tokens, max_tokens
      integer, messages, messages array, messages.* object, messages.*.content, messages.*.content
      array, messages.*.content string, messages.*.content.* object, messages.*.content.*.image_url,
    messages.*.content.*.image_url object, messages.*.content.*.image_url.url, messages.*.content.*.image_url.url
      string, messages.*.content.*.refusal, messages.*.content.*.refusal string, messages.*.content.*.text,
    messages.*.content.*.text string, messages.*.content.*.type, messages.*.content.*.type string,
    messages.*.name, messages.*.name string, messages.*.reasoning_content, messages.*.reasoning_content
      string, messages.*.refusal, messages.*.refusal string, messages.*.role, messages.*.role
      string, messages.*.role=assistant, messages.*.role=developer, messages.*.role=function,
    messages.*.role=system, messages.*.role=tool, messages.*.role=user, messages.*.tool_call_id,
    messages.*.tool_call_id string, messages.*.tool_calls, messages.*.tool_calls array, messages.*.tool_calls.*
      object, messages.*.tool_calls.*.function, messages.*.tool_calls.*.function object, messages.*.tool_calls.*.function.arguments,
    messages.*.tool_calls.*.function.name, messages.*.tool_calls.*.function.name string, messages.*.tool_calls.*.id,
    messages.*.tool_calls.*.id string, min_p, min_p number, min_tokens, min_tokens integer,
    modalities, modalities array, model, model string, moderation, n, n integer, parallel_tool_calls,
    parallel_tool_calls boolean, prediction, presence_penalty, presence_penalty number, reasoning_effort,
    reasoning_effort string, reasoning_effort=high, reasoning_effort=low, reasoning_effort=max,
    reasoning_effort=medium, reasoning_effort=minimal, reasoning_effort=none, reasoning_effort=xhigh,
    regex, regex string, repetition_penalty, repetition_penalty number, response_format, response_format
      object, response_format.json_schema, response_format.json_schema object, response_format.json_schema.description,
    response_format.json_schema.description string, response_format.json_schema.name, response_format.json_schema.name
      string, response_format.json_schema.schema, response_format.json_schema.schema object,
    response_format.json_schema.strict, response_format.json_schema.strict boolean, response_format.schema,
    response_format.schema object, response_format.type, response_format.type string, response_format.type=json_object,
    response_format.type=json_schema, response_format.type=text, seed, seed integer, stop, stop
      array, stop string, stop.* string, stop_token_ids, stop_token_ids array, stop_token_ids.*
      integer, store, store boolean, stream, stream boolean, stream_options, stream_options
      object, stream_options.include_usage, stream_options.include_usage boolean, structured_outputs,
    structured_outputs object, structured_outputs.choice, structured_outputs.choice array, structured_outputs.choice.*
      string, structured_outputs.grammar, structured_outputs.grammar string, structured_outputs.json,
    structured_outputs.json object, structured_outputs.json_object, structured_outputs.json_object
      boolean, structured_outputs.regex, structured_outputs.regex string, temperature, temperature
      number, tool_choice, tool_choice object, tool_choice.allowed_tools, tool_choice.allowed_tools
      object, tool_choice.allowed_tools.mode, tool_choice.allowed_tools.mode string, tool_choice.allowed_tools.mode=auto,
    tool_choice.allowed_tools.mode=required, tool_choice.allowed_tools.tools, tool_choice.allowed_tools.tools
      array, tool_choice.allowed_tools.tools.* object, tool_choice.allowed_tools.tools.*.function,
    tool_choice.allowed_tools.tools.*.function object, tool_choice.allowed_tools.tools.*.function.name,
    tool_choice.allowed_tools.tools.*.function.name string, tool_choice.function, tool_choice.function
      object, tool_choice.function.name, tool_choice.function.name string, tool_choice.type,
    tool_choice.type string, tool_choice.type=allowed_tools, tool_choice.type=auto, tool_choice.type=function,
    tool_choice.type=none, tool_choice.type=required, tools, tools array, tools.* object, tools.*.function,
    tools.*.function object, tools.*.function.description, tools.*.function.description string,
    tools.*.function.name, tools.*.function.name string, tools.*.function.parameters, tools.*.function.parameters
      object, tools.*.function.strict, tools.*.function.strict boolean, tools.*.type, tools.*.type
      string, tools.*.type=function, top_k, top_k integer, top_logprobs, top_logprobs integer,
    top_p, top_p number, truncate_prompt_tokens, truncate_prompt_tokens integer, truncation,
    truncation string, truncation=auto, truncation=disabled, verbosity, verbosity string, web_search_options]
  POST /api/v0/completions: [add_special_tokens, add_special_tokens boolean, best_of, best_of
      integer, choice, choice array, choice.* string, ebnf, ebnf string, echo, echo boolean,
    frequency_penalty, frequency_penalty number, generation_config, generation_config object,
    generation_config.do_sample, generation_config.do_sample boolean, generation_config.eos_token_id,
    generation_config.eos_token_id array, generation_config.eos_token_id.* integer, generation_config.max_new_tokens,
    generation_config.max_new_tokens integer, generation_config.min_new_tokens, generation_config.min_new_tokens
      integer, generation_config.min_p, generation_config.min_p number, generation_config.num_beams,
    generation_config.num_beams integer, generation_config.num_beams=1, generation_config.repetition_penalty,
    generation_config.repetition_penalty number, generation_config.stop_strings, generation_config.stop_strings
      array, generation_config.stop_strings string, generation_config.stop_strings.* string,
    generation_config.temperature, generation_config.temperature number, generation_config.top_k,
    generation_config.top_k integer, generation_config.top_p, generation_config.top_p number,
    grammar, grammar string, guided_choice, guided_choice array, guided_choice.* string, guided_grammar,
    guided_grammar string, guided_json, guided_json object, guided_regex, guided_regex string,
    ignore_eos, ignore_eos boolean, logit_bias, logit_bias object, logit_bias.* number, logprobs,
    logprobs integer, max_completion_tokens, max_completion_tokens integer, max_tokens, max_tokens
      integer, min_p, min_p number, min_tokens, min_tokens integer, model, model string, n,
    n integer, presence_penalty, presence_penalty number, prompt, prompt array, prompt string,
    prompt.* array, prompt.* integer, prompt.* string, prompt.*.* integer, regex, regex string,
    repetition_penalty, repetition_penalty number, response_format, response_format object,
    response_format.json_schema, response_format.json_schema object, response_format.json_schema.description,
    response_format.json_schema.description string, response_format.json_schema.name, response_format.json_schema.name
      string, response_format.json_schema.schema, response_format.json_schema.schema object,
    response_format.json_schema.strict, response_format.json_schema.strict boolean, response_format.schema,
    response_format.schema object, response_format.type, response_format.type string, response_format.type=json_object,
    response_format.type=json_schema, response_format.type=text, seed, seed integer, stop, stop
      array, stop string, stop.* string, stop_token_ids, stop_token_ids array, stop_token_ids.*
      integer, stream, stream boolean, stream_options, stream_options object, stream_options.include_usage,
    stream_options.include_usage boolean, structured_outputs, structured_outputs object, structured_outputs.choice,
    structured_outputs.choice array, structured_outputs.choice.* string, structured_outputs.grammar,
    structured_outputs.grammar string, structured_outputs.json, structured_outputs.json object,
    structured_outputs.json_object, structured_outputs.json_object boolean, structured_outputs.regex,
    structured_outputs.regex string, suffix, suffix string, temperature, temperature number,
    top_k, top_k integer, top_p, top_p number, truncate_prompt_tokens, truncate_prompt_tokens
      integer, truncation, truncation string, truncation=auto, truncation=disabled]
  POST /api/v0/load: [checkpoint, checkpoint string, max_new_tokens, max_new_tokens integer,
    max_prompt_length, max_prompt_length integer, model_name, model_name string, reasoning,
    reasoning boolean, recipe, recipe string]
  POST /api/v0/pull: [checkpoint, checkpoint string, model_name, model_name string, recipe,
    recipe string, stream, stream boolean]
  POST /api/v0/responses: [background, background boolean, chat_template_kwargs, chat_template_kwargs
      object, context_management, conversation, frequency_penalty, frequency_penalty number,
    ignore_eos, ignore_eos boolean, include, include array, include.* string, input, input array,
    input string, input.* object, input.*.arguments, input.*.call_id, input.*.call_id string,
    input.*.content, input.*.content array, input.*.content.* object, input.*.content.*.image_url,
    input.*.content.*.image_url string, input.*.content.*.refusal, input.*.content.*.refusal
      string, input.*.content.*.text, input.*.content.*.text string, input.*.content.*.type,
    input.*.content.*.type string, input.*.id, input.*.id string, input.*.name, input.*.name
      string, input.*.output, input.*.role, input.*.role string, input.*.role=assistant, input.*.role=developer,
    input.*.role=system, input.*.role=user, input.*.summary, input.*.summary array, input.*.summary.*
      object, input.*.summary.*.image_url, input.*.summary.*.image_url string, input.*.summary.*.refusal,
    input.*.summary.*.refusal string, input.*.summary.*.text, input.*.summary.*.text string,
    input.*.summary.*.type, input.*.summary.*.type string, input.*.type, input.*.type string,
    instructions, instructions string, max_output_tokens, max_output_tokens integer, metadata,
    metadata object, metadata.* string, min_p, min_p number, model, model string, moderation,
    parallel_tool_calls, parallel_tool_calls boolean, presence_penalty, presence_penalty number,
    previous_response_id, previous_response_id string, prompt, reasoning, reasoning object,
    reasoning.effort, reasoning.effort string, reasoning.effort=high, reasoning.effort=low,
    reasoning.effort=max, reasoning.effort=medium, reasoning.effort=minimal, reasoning.effort=none,
    reasoning.effort=xhigh, repetition_penalty, repetition_penalty number, seed, seed integer,
    stop, stop array, stop string, stop.* string, store, store boolean, stream, stream boolean,
    temperature, temperature number, text, text object, text.format, text.format object, text.format.description,
    text.format.description string, text.format.name, text.format.name string, text.format.schema,
    text.format.schema object, text.format.strict, text.format.strict boolean, text.format.type,
    text.format.type string, text.format.type=json_object, text.format.type=json_schema, text.format.type=text,
    tool_choice, tool_choice object, tool_choice.mode, tool_choice.mode string, tool_choice.mode=auto,
    tool_choice.mode=required, tool_choice.name, tool_choice.name string, tool_choice.tools,
    tool_choice.tools array, tool_choice.tools.* object, tool_choice.tools.*.name, tool_choice.tools.*.name
      string, tool_choice.tools.*.type, tool_choice.tools.*.type string, tool_choice.type, tool_choice.type
      string, tools, tools array, tools.* object, top_k, top_k integer, top_logprobs, top_logprobs
      integer, top_p, top_p number, truncation, truncation string, truncation=auto, truncation=disabled]
  POST /api/v0/responses/input_tokens: [background, background boolean, chat_template_kwargs,
    chat_template_kwargs object, context_management, conversation, frequency_penalty, frequency_penalty
      number, ignore_eos, ignore_eos boolean, include, include array, include.* string, input,
    input array, input string, input.* object, input.*.arguments, input.*.call_id, input.*.call_id
      string, input.*.content, input.*.content array, input.*.content.* object, input.*.content.*.image_url,
    input.*.content.*.image_url string, input.*.content.*.refusal, input.*.content.*.refusal
      string, input.*.content.*.text, input.*.content.*.text string, input.*.content.*.type,
    input.*.content.*.type string, input.*.id, input.*.id string, input.*.name, input.*.name
      string, input.*.output, input.*.role, input.*.role string, input.*.role=assistant, input.*.role=developer,
    input.*.role=system, input.*.role=user, input.*.summary, input.*.summary array, input.*.summary.*
      object, input.*.summary.*.image_url, input.*.summary.*.image_url string, input.*.summary.*.refusal,
    input.*.summary.*.refusal string, input.*.summary.*.text, input.*.summary.*.text string,
    input.*.summary.*.type, input.*.summary.*.type string, input.*.type, input.*.type string,
    instructions, instructions string, max_output_tokens, max_output_tokens integer, metadata,
    metadata object, metadata.* string, min_p, min_p number, model, model string, moderation,
    parallel_tool_calls, parallel_tool_calls boolean, presence_penalty, presence_penalty number,
    previous_response_id, previous_response_id string, prompt, reasoning, reasoning object,
    reasoning.effort, reasoning.effort string, reasoning.effort=high, reasoning.effort=low,
    reasoning.effort=max, reasoning.effort=medium, reasoning.effort=minimal, reasoning.effort=none,
    reasoning.effort=xhigh, repetition_penalty, repetition_penalty number, seed, seed integer,
    stop, stop array, stop string, stop.* string, store, store boolean, stream, stream boolean,
    temperature, temperature number, text, text object, text.format, text.format object, text.format.description,
    text.format.description string, text.format.name, text.format.name string, text.format.schema,
    text.format.schema object, text.format.strict, text.format.strict boolean, text.format.type,
    text.format.type string, text.format.type=json_object, text.format.type=json_schema, text.format.type=text,
    tool_choice, tool_choice object, tool_choice.mode, tool_choice.mode string, tool_choice.mode=auto,
    tool_choice.mode=required, tool_choice.name, tool_choice.name string, tool_choice.tools,
    tool_choice.tools array, tool_choice.tools.* object, tool_choice.tools.*.name, tool_choice.tools.*.name
      string, tool_choice.tools.*.type, tool_choice.tools.*.type string, tool_choice.type, tool_choice.type
      string, tools, tools array, tools.* object, top_k, top_k integer, top_logprobs, top_logprobs
      integer, top_p, top_p number, truncation, truncation string, truncation=auto, truncation=disabled]
  POST /api/v0/unload: [model_name, model_name string]
  POST /api/v1/chat/completions: [add_generation_prompt, add_generation_prompt boolean, audio,
    chat_template_kwargs, chat_template_kwargs object, choice, choice array, choice.* string,
    continue_final_message, continue_final_message boolean, ebnf, ebnf string, frequency_penalty,
    frequency_penalty number, function_call, functions, functions array, generation_config,
    generation_config object, generation_config.do_sample, generation_config.do_sample boolean,
    generation_config.eos_token_id, generation_config.eos_token_id array, generation_config.eos_token_id.*
      integer, generation_config.max_new_tokens, generation_config.max_new_tokens integer, generation_config.min_new_tokens,
    generation_config.min_new_tokens integer, generation_config.min_p, generation_config.min_p
      number, generation_config.num_beams, generation_config.num_beams integer, generation_config.num_beams=1,
    generation_config.repetition_penalty, generation_config.repetition_penalty number, generation_config.stop_strings,
    generation_config.stop_strings array, generation_config.stop_strings string, generation_config.stop_strings.*
      string, generation_config.temperature, generation_config.temperature number, generation_config.top_k,
    generation_config.top_k integer, generation_config.top_p, generation_config.top_p number,
    grammar, grammar string, guided_choice, guided_choice array, guided_choice.* string, guided_grammar,
    guided_grammar string, guided_json, guided_json object, guided_regex, guided_regex string,
    ignore_eos, ignore_eos boolean, logit_bias, logit_bias object, logit_bias.* number, logprobs,
    logprobs boolean, max_completion_tokens, max_completion_tokens integer, max_tokens, max_tokens
      integer, messages, messages array, messages.* object, messages.*.content, messages.*.content
      array, messages.*.content string, messages.*.content.* object, messages.*.content.*.image_url,
    messages.*.content.*.image_url object, messages.*.content.*.image_url.url, messages.*.content.*.image_url.url
      string, messages.*.content.*.refusal, messages.*.content.*.refusal string, messages.*.content.*.text,
    messages.*.content.*.text string, messages.*.content.*.type, messages.*.content.*.type string,
    messages.*.name, messages.*.name string, messages.*.reasoning_content, messages.*.reasoning_content
      string, messages.*.refusal, messages.*.refusal string, messages.*.role, messages.*.role
      string, messages.*.role=assistant, messages.*.role=developer, messages.*.role=function,
    messages.*.role=system, messages.*.role=tool, messages.*.role=user, messages.*.tool_call_id,
    messages.*.tool_call_id string, messages.*.tool_calls, messages.*.tool_calls array, messages.*.tool_calls.*
      object, messages.*.tool_calls.*.function, messages.*.tool_calls.*.function object, messages.*.tool_calls.*.function.arguments,
    messages.*.tool_calls.*.function.name, messages.*.tool_calls.*.function.name string, messages.*.tool_calls.*.id,
    messages.*.tool_calls.*.id string, min_p, min_p number, min_tokens, min_tokens integer,
    modalities, modalities array, model, model string, moderation, n, n integer, parallel_tool_calls,
    parallel_tool_calls boolean, prediction, presence_penalty, presence_penalty number, reasoning_effort,
    reasoning_effort string, reasoning_effort=high, reasoning_effort=low, reasoning_effort=max,
    reasoning_effort=medium, reasoning_effort=minimal, reasoning_effort=none, reasoning_effort=xhigh,
    regex, regex string, repetition_penalty, repetition_penalty number, response_format, response_format
      object, response_format.json_schema, response_format.json_schema object, response_format.json_schema.description,
    response_format.json_schema.description string, response_format.json_schema.name, response_format.json_schema.name
      string, response_format.json_schema.schema, response_format.json_schema.schema object,
    response_format.json_schema.strict, response_format.json_schema.strict boolean, response_format.schema,
    response_format.schema object, response_format.type, response_format.type string, response_format.type=json_object,
    response_format.type=json_schema, response_format.type=text, seed, seed integer, stop, stop
      array, stop string, stop.* string, stop_token_ids, stop_token_ids array, stop_token_ids.*
      integer, store, store boolean, stream, stream boolean, stream_options, stream_options
      object, stream_options.include_usage, stream_options.include_usage boolean, structured_outputs,
    structured_outputs object, structured_outputs.choice, structured_outputs.choice array, structured_outputs.choice.*
      string, structured_outputs.grammar, structured_outputs.grammar string, structured_outputs.json,
    structured_outputs.json object, structured_outputs.json_object, structured_outputs.json_object
      boolean, structured_outputs.regex, structured_outputs.regex string, temperature, temperature
      number, tool_choice, tool_choice object, tool_choice.allowed_tools, tool_choice.allowed_tools
      object, tool_choice.allowed_tools.mode, tool_choice.allowed_tools.mode string, tool_choice.allowed_tools.mode=auto,
    tool_choice.allowed_tools.mode=required, tool_choice.allowed_tools.tools, tool_choice.allowed_tools.tools
      array, tool_choice.allowed_tools.tools.* object, tool_choice.allowed_tools.tools.*.function,
    tool_choice.allowed_tools.tools.*.function object, tool_choice.allowed_tools.tools.*.function.name,
    tool_choice.allowed_tools.tools.*.function.name string, tool_choice.function, tool_choice.function
      object, tool_choice.function.name, tool_choice.function.name string, tool_choice.type,
    tool_choice.type string, tool_choice.type=allowed_tools, tool_choice.type=auto, tool_choice.type=function,
    tool_choice.type=none, tool_choice.type=required, tools, tools array, tools.* object, tools.*.function,
    tools.*.function object, tools.*.function.description, tools.*.function.description string,
    tools.*.function.name, tools.*.function.name string, tools.*.function.parameters, tools.*.function.parameters
      object, tools.*.function.strict, tools.*.function.strict boolean, tools.*.type, tools.*.type
      string, tools.*.type=function, top_k, top_k integer, top_logprobs, top_logprobs integer,
    top_p, top_p number, truncate_prompt_tokens, truncate_prompt_tokens integer, truncation,
    truncation string, truncation=auto, truncation=disabled, verbosity, verbosity string, web_search_options]
  POST /api/v1/completions: [add_special_tokens, add_special_tokens boolean, best_of, best_of
      integer, choice, choice array, choice.* string, ebnf, ebnf string, echo, echo boolean,
    frequency_penalty, frequency_penalty number, generation_config, generation_config object,
    generation_config.do_sample, generation_config.do_sample boolean, generation_config.eos_token_id,
    generation_config.eos_token_id array, generation_config.eos_token_id.* integer, generation_config.max_new_tokens,
    generation_config.max_new_tokens integer, generation_config.min_new_tokens, generation_config.min_new_tokens
      integer, generation_config.min_p, generation_config.min_p number, generation_config.num_beams,
    generation_config.num_beams integer, generation_config.num_beams=1, generation_config.repetition_penalty,
    generation_config.repetition_penalty number, generation_config.stop_strings, generation_config.stop_strings
      array, generation_config.stop_strings string, generation_config.stop_strings.* string,
    generation_config.temperature, generation_config.temperature number, generation_config.top_k,
    generation_config.top_k integer, generation_config.top_p, generation_config.top_p number,
    grammar, grammar string, guided_choice, guided_choice array, guided_choice.* string, guided_grammar,
    guided_grammar string, guided_json, guided_json object, guided_regex, guided_regex string,
    ignore_eos, ignore_eos boolean, logit_bias, logit_bias object, logit_bias.* number, logprobs,
    logprobs integer, max_completion_tokens, max_completion_tokens integer, max_tokens, max_tokens
      integer, min_p, min_p number, min_tokens, min_tokens integer, model, model string, n,
    n integer, presence_penalty, presence_penalty number, prompt, prompt array, prompt string,
    prompt.* array, prompt.* integer, prompt.* string, prompt.*.* integer, regex, regex string,
    repetition_penalty, repetition_penalty number, response_format, response_format object,
    response_format.json_schema, response_format.json_schema object, response_format.json_schema.description,
    response_format.json_schema.description string, response_format.json_schema.name, response_format.json_schema.name
      string, response_format.json_schema.schema, response_format.json_schema.schema object,
    response_format.json_schema.strict, response_format.json_schema.strict boolean, response_format.schema,
    response_format.schema object, response_format.type, response_format.type string, response_format.type=json_object,
    response_format.type=json_schema, response_format.type=text, seed, seed integer, stop, stop
      array, stop string, stop.* string, stop_token_ids, stop_token_ids array, stop_token_ids.*
      integer, stream, stream boolean, stream_options, stream_options object, stream_options.include_usage,
    stream_options.include_usage boolean, structured_outputs, structured_outputs object, structured_outputs.choice,
    structured_outputs.choice array, structured_outputs.choice.* string, structured_outputs.grammar,
    structured_outputs.grammar string, structured_outputs.json, structured_outputs.json object,
    structured_outputs.json_object, structured_outputs.json_object boolean, structured_outputs.regex,
    structured_outputs.regex string, suffix, suffix string, temperature, temperature number,
    top_k, top_k integer, top_p, top_p number, truncate_prompt_tokens, truncate_prompt_tokens
      integer, truncation, truncation string, truncation=auto, truncation=disabled]
  POST /api/v1/load: [checkpoint, checkpoint string, max_new_tokens, max_new_tokens integer,
    max_prompt_length, max_prompt_length integer, model_name, model_name string, reasoning,
    reasoning boolean, recipe, recipe string]
  POST /api/v1/pull: [checkpoint, checkpoint string, model_name, model_name string, recipe,
    recipe string, stream, stream boolean]
  POST /api/v1/responses: [background, background boolean, chat_template_kwargs, chat_template_kwargs
      object, context_management, conversation, frequency_penalty, frequency_penalty number,
    ignore_eos, ignore_eos boolean, include, include array, include.* string, input, input array,
    input string, input.* object, input.*.arguments, input.*.call_id, input.*.call_id string,
    input.*.content, input.*.content array, input.*.content.* object, input.*.content.*.image_url,
    input.*.content.*.image_url string, input.*.content.*.refusal, input.*.content.*.refusal
      string, input.*.content.*.text, input.*.content.*.text string, input.*.content.*.type,
    input.*.content.*.type string, input.*.id, input.*.id string, input.*.name, input.*.name
      string, input.*.output, input.*.role, input.*.role string, input.*.role=assistant, input.*.role=developer,
    input.*.role=system, input.*.role=user, input.*.summary, input.*.summary array, input.*.summary.*
      object, input.*.summary.*.image_url, input.*.summary.*.image_url string, input.*.summary.*.refusal,
    input.*.summary.*.refusal string, input.*.summary.*.text, input.*.summary.*.text string,
    input.*.summary.*.type, input.*.summary.*.type string, input.*.type, input.*.type string,
    instructions, instructions string, max_output_tokens, max_output_tokens integer, metadata,
    metadata object, metadata.* string, min_p, min_p number, model, model string, moderation,
    parallel_tool_calls, parallel_tool_calls boolean, presence_penalty, presence_penalty number,
    previous_response_id, previous_response_id string, prompt, reasoning, reasoning object,
    reasoning.effort, reasoning.effort string, reasoning.effort=high, reasoning.effort=low,
    reasoning.effort=max, reasoning.effort=medium, reasoning.effort=minimal, reasoning.effort=none,
    reasoning.effort=xhigh, repetition_penalty, repetition_penalty number, seed, seed integer,
    stop, stop array, stop string, stop.* string, store, store boolean, stream, stream boolean,
    temperature, temperature number, text, text object, text.format, text.format object, text.format.description,
    text.format.description string, text.format.name, text.format.name string, text.format.schema,
    text.format.schema object, text.format.strict, text.format.strict boolean, text.format.type,
    text.format.type string, text.format.type=json_object, text.format.type=json_schema, text.format.type=text,
    tool_choice, tool_choice object, tool_choice.mode, tool_choice.mode string, tool_choice.mode=auto,
    tool_choice.mode=required, tool_choice.name, tool_choice.name string, tool_choice.tools,
    tool_choice.tools array, tool_choice.tools.* object, tool_choice.tools.*.name, tool_choice.tools.*.name
      string, tool_choice.tools.*.type, tool_choice.tools.*.type string, tool_choice.type, tool_choice.type
      string, tools, tools array, tools.* object, top_k, top_k integer, top_logprobs, top_logprobs
      integer, top_p, top_p number, truncation, truncation string, truncation=auto, truncation=disabled]
  POST /api/v1/responses/input_tokens: [background, background boolean, chat_template_kwargs,
    chat_template_kwargs object, context_management, conversation, frequency_penalty, frequency_penalty
      number, ignore_eos, ignore_eos boolean, include, include array, include.* string, input,
    input array, input string, input.* object, input.*.arguments, input.*.call_id, input.*.call_id
      string, input.*.content, input.*.content array, input.*.content.* object, input.*.content.*.image_url,
    input.*.content.*.image_url string, input.*.content.*.refusal, input.*.content.*.refusal
      string, input.*.content.*.text, input.*.content.*.text string, input.*.content.*.type,
    input.*.content.*.type string, input.*.id, input.*.id string, input.*.name, input.*.name
      string, input.*.output, input.*.role, input.*.role string, input.*.role=assistant, input.*.role=developer,
    input.*.role=system, input.*.role=user, input.*.summary, input.*.summary array, input.*.summary.*
      object, input.*.summary.*.image_url, input.*.summary.*.image_url string, input.*.summary.*.refusal,
    input.*.summary.*.refusal string, input.*.summary.*.text, input.*.summary.*.text string,
    input.*.summary.*.type, input.*.summary.*.type string, input.*.type, input.*.type string,
    instructions, instructions string, max_output_tokens, max_output_tokens integer, metadata,
    metadata object, metadata.* string, min_p, min_p number, model, model string, moderation,
    parallel_tool_calls, parallel_tool_calls boolean, presence_penalty, presence_penalty number,
    previous_response_id, previous_response_id string, prompt, reasoning, reasoning object,
    reasoning.effort, reasoning.effort string, reasoning.effort=high, reasoning.effort=low,
    reasoning.effort=max, reasoning.effort=medium, reasoning.effort=minimal, reasoning.effort=none,
    reasoning.effort=xhigh, repetition_penalty, repetition_penalty number, seed, seed integer,
    stop, stop array, stop string, stop.* string, store, store boolean, stream, stream boolean,
    temperature, temperature number, text, text object, text.format, text.format object, text.format.description,
    text.format.description string, text.format.name, text.format.name string, text.format.schema,
    text.format.schema object, text.format.strict, text.format.strict boolean, text.format.type,
    text.format.type string, text.format.type=json_object, text.format.type=json_schema, text.format.type=text,
    tool_choice, tool_choice object, tool_choice.mode, tool_choice.mode string, tool_choice.mode=auto,
    tool_choice.mode=required, tool_choice.name, tool_choice.name string, tool_choice.tools,
    tool_choice.tools array, tool_choice.tools.* object, tool_choice.tools.*.name, tool_choice.tools.*.name
      string, tool_choice.tools.*.type, tool_choice.tools.*.type string, tool_choice.type, tool_choice.type
      string, tools, tools array, tools.* object, top_k, top_k integer, top_logprobs, top_logprobs
      integer, top_p, top_p number, truncation, truncation string, truncation=auto, truncation=disabled]
  POST /api/v1/unload: [model_name, model_name string]
  POST /detokenize: [model, model string, tokens, tokens array, tokens.* integer]
  POST /flush_cache: ['?model']
  POST /generate: [audio_data, custom_logit_processor, image_data, input_embeds, input_ids,
    input_ids array, input_ids.* array, input_ids.* integer, input_ids.*.* integer, logprob_start_len,
    lora_path, model, model string, return_hidden_states, return_logprob, return_text_in_logprobs,
    return_text_in_logprobs boolean, rid, sampling_params, session_params, stream, stream boolean,
    text, text array, text string, text.* string, token_ids_logprob, top_logprobs_num, video_data]
  POST /tokenize: [add_generation_prompt, add_generation_prompt boolean, add_special_tokens,
    add_special_tokens boolean, chat_template_kwargs, chat_template_kwargs object, continue_final_message,
    continue_final_message boolean, messages, messages array, messages.* object, messages.*.content,
    messages.*.content array, messages.*.content string, messages.*.content.* object, messages.*.content.*.image_url,
    messages.*.content.*.image_url object, messages.*.content.*.image_url.url, messages.*.content.*.image_url.url
      string, messages.*.content.*.refusal, messages.*.content.*.refusal string, messages.*.content.*.text,
    messages.*.content.*.text string, messages.*.content.*.type, messages.*.content.*.type string,
    messages.*.name, messages.*.name string, messages.*.reasoning_content, messages.*.reasoning_content
      string, messages.*.refusal, messages.*.refusal string, messages.*.role, messages.*.role
      string, messages.*.role=assistant, messages.*.role=developer, messages.*.role=function,
    messages.*.role=system, messages.*.role=tool, messages.*.role=user, messages.*.tool_call_id,
    messages.*.tool_call_id string, messages.*.tool_calls, messages.*.tool_calls array, messages.*.tool_calls.*
      object, messages.*.tool_calls.*.function, messages.*.tool_calls.*.function object, messages.*.tool_calls.*.function.arguments,
    messages.*.tool_calls.*.function.name, messages.*.tool_calls.*.function.name string, messages.*.tool_calls.*.id,
    messages.*.tool_calls.*.id string, model, model string, parallel_tool_calls, parallel_tool_calls
      boolean, prompt, prompt string, reasoning_effort, reasoning_effort string, reasoning_effort=high,
    reasoning_effort=low, reasoning_effort=max, reasoning_effort=medium, reasoning_effort=minimal,
    reasoning_effort=none, reasoning_effort=xhigh, return_token_strs, return_token_strs boolean,
    tool_choice, tool_choice object, tool_choice.allowed_tools, tool_choice.allowed_tools object,
    tool_choice.allowed_tools.mode, tool_choice.allowed_tools.mode string, tool_choice.allowed_tools.mode=auto,
    tool_choice.allowed_tools.mode=required, tool_choice.allowed_tools.tools, tool_choice.allowed_tools.tools
      array, tool_choice.allowed_tools.tools.* object, tool_choice.allowed_tools.tools.*.function,
    tool_choice.allowed_tools.tools.*.function object, tool_choice.allowed_tools.tools.*.function.name,
    tool_choice.allowed_tools.tools.*.function.name string, tool_choice.function, tool_choice.function
      object, tool_choice.function.name, tool_choice.function.name string, tool_choice.type,
    tool_choice.type string, tool_choice.type=allowed_tools, tool_choice.type=auto, tool_choice.type=function,
    tool_choice.type=none, tool_choice.type=required, tools, tools array, tools.* object, tools.*.function,
    tools.*.function object, tools.*.function.description, tools.*.function.description string,
    tools.*.function.name, tools.*.function.name string, tools.*.function.parameters, tools.*.function.parameters
      object, tools.*.function.strict, tools.*.function.strict boolean, tools.*.type, tools.*.type
      string, tools.*.type=function]
  POST /v1/assistants: [description, description string, instructions, instructions string,
    metadata, metadata object, metadata.* string, model, model string, name, name string, reasoning_effort,
    reasoning_effort string, reasoning_effort=high, reasoning_effort=low, reasoning_effort=max,
    reasoning_effort=medium, reasoning_effort=minimal, reasoning_effort=none, reasoning_effort=xhigh,
    response_format, response_format object, response_format.json_schema, response_format.json_schema
      object, response_format.json_schema.description, response_format.json_schema.description
      string, response_format.json_schema.name, response_format.json_schema.name string, response_format.json_schema.schema,
    response_format.json_schema.schema object, response_format.json_schema.strict, response_format.json_schema.strict
      boolean, response_format.schema, response_format.schema object, response_format.type,
    response_format.type string, response_format.type=json_object, response_format.type=json_schema,
    response_format.type=text, temperature, temperature number, tool_resources, tools, tools
      array, tools.* object, tools.*.function, tools.*.function object, tools.*.function.description,
    tools.*.function.description string, tools.*.function.name, tools.*.function.name string,
    tools.*.function.parameters, tools.*.function.parameters object, tools.*.function.strict,
    tools.*.function.strict boolean, tools.*.type, tools.*.type string, tools.*.type=function,
    top_p, top_p number]
  POST /v1/assistants/{assistant_id}: [description, description string, instructions, instructions
      string, metadata, metadata object, metadata.* string, model, model string, name, name
      string, reasoning_effort, reasoning_effort string, reasoning_effort=high, reasoning_effort=low,
    reasoning_effort=max, reasoning_effort=medium, reasoning_effort=minimal, reasoning_effort=none,
    reasoning_effort=xhigh, response_format, response_format object, response_format.json_schema,
    response_format.json_schema object, response_format.json_schema.description, response_format.json_schema.description
      string, response_format.json_schema.name, response_format.json_schema.name string, response_format.json_schema.schema,
    response_format.json_schema.schema object, response_format.json_schema.strict, response_format.json_schema.strict
      boolean, response_format.schema, response_format.schema object, response_format.type,
    response_format.type string, response_format.type=json_object, response_format.type=json_schema,
    response_format.type=text, temperature, temperature number, tool_resources, tools, tools
      array, tools.* object, tools.*.function, tools.*.function object, tools.*.function.description,
    tools.*.function.description string, tools.*.function.name, tools.*.function.name string,
    tools.*.function.parameters, tools.*.function.parameters object, tools.*.function.strict,
    tools.*.function.strict boolean, tools.*.type, tools.*.type string, tools.*.type=function,
    top_p, top_p number]
  POST /v1/chat/completions: [add_generation_prompt, add_generation_prompt boolean, audio, chat_template_kwargs,
    chat_template_kwargs object, choice, choice array, choice.* string, continue_final_message,
    continue_final_message boolean, ebnf, ebnf string, frequency_penalty, frequency_penalty
      number, function_call, functions, functions array, generation_config, generation_config
      object, generation_config.do_sample, generation_config.do_sample boolean, generation_config.eos_token_id,
    generation_config.eos_token_id array, generation_config.eos_token_id.* integer, generation_config.max_new_tokens,
    generation_config.max_new_tokens integer, generation_config.min_new_tokens, generation_config.min_new_tokens
      integer, generation_config.min_p, generation_config.min_p number, generation_config.num_beams,
    generation_config.num_beams integer, generation_config.num_beams=1, generation_config.repetition_penalty,
    generation_config.repetition_penalty number, generation_config.stop_strings, generation_config.stop_strings
      array, generation_config.stop_strings string, generation_config.stop_strings.* string,
    generation_config.temperature, generation_config.temperature number, generation_config.top_k,
    generation_config.top_k integer, generation_config.top_p, generation_config.top_p number,
    grammar, grammar string, guided_choice, guided_choice array, guided_choice.* string, guided_grammar,
    guided_grammar string, guided_json, guided_json object, guided_regex, guided_regex string,
    ignore_eos, ignore_eos boolean, logit_bias, logit_bias object, logit_bias.* number, logprobs,
    logprobs boolean, max_completion_tokens, max_completion_tokens integer, max_tokens, max_tokens
      integer, messages, messages array, messages.* object, messages.*.content, messages.*.content
      array, messages.*.content string, messages.*.content.* object, messages.*.content.*.image_url,
    messages.*.content.*.image_url object, messages.*.content.*.image_url.url, messages.*.content.*.image_url.url
      string, messages.*.content.*.refusal, messages.*.content.*.refusal string, messages.*.content.*.text,
    messages.*.content.*.text string, messages.*.content.*.type, messages.*.content.*.type string,
    messages.*.name, messages.*.name string, messages.*.reasoning_content, messages.*.reasoning_content
      string, messages.*.refusal, messages.*.refusal string, messages.*.role, messages.*.role
      string, messages.*.role=assistant, messages.*.role=developer, messages.*.role=function,
    messages.*.role=system, messages.*.role=tool, messages.*.role=user, messages.*.tool_call_id,
    messages.*.tool_call_id string, messages.*.tool_calls, messages.*.tool_calls array, messages.*.tool_calls.*
      object, messages.*.tool_calls.*.function, messages.*.tool_calls.*.function object, messages.*.tool_calls.*.function.arguments,
    messages.*.tool_calls.*.function.name, messages.*.tool_calls.*.function.name string, messages.*.tool_calls.*.id,
    messages.*.tool_calls.*.id string, min_p, min_p number, min_tokens, min_tokens integer,
    modalities, modalities array, model, model string, moderation, n, n integer, parallel_tool_calls,
    parallel_tool_calls boolean, prediction, presence_penalty, presence_penalty number, reasoning_effort,
    reasoning_effort string, reasoning_effort=high, reasoning_effort=low, reasoning_effort=max,
    reasoning_effort=medium, reasoning_effort=minimal, reasoning_effort=none, reasoning_effort=xhigh,
    regex, regex string, repetition_penalty, repetition_penalty number, response_format, response_format
      object, response_format.json_schema, response_format.json_schema object, response_format.json_schema.description,
    response_format.json_schema.description string, response_format.json_schema.name, response_format.json_schema.name
      string, response_format.json_schema.schema, response_format.json_schema.schema object,
    response_format.json_schema.strict, response_format.json_schema.strict boolean, response_format.schema,
    response_format.schema object, response_format.type, response_format.type string, response_format.type=json_object,
    response_format.type=json_schema, response_format.type=text, seed, seed integer, stop, stop
      array, stop string, stop.* string, stop_token_ids, stop_token_ids array, stop_token_ids.*
      integer, store, store boolean, stream, stream boolean, stream_options, stream_options
      object, stream_options.include_usage, stream_options.include_usage boolean, structured_outputs,
    structured_outputs object, structured_outputs.choice, structured_outputs.choice array, structured_outputs.choice.*
      string, structured_outputs.grammar, structured_outputs.grammar string, structured_outputs.json,
    structured_outputs.json object, structured_outputs.json_object, structured_outputs.json_object
      boolean, structured_outputs.regex, structured_outputs.regex string, temperature, temperature
      number, tool_choice, tool_choice object, tool_choice.allowed_tools, tool_choice.allowed_tools
      object, tool_choice.allowed_tools.mode, tool_choice.allowed_tools.mode string, tool_choice.allowed_tools.mode=auto,
    tool_choice.allowed_tools.mode=required, tool_choice.allowed_tools.tools, tool_choice.allowed_tools.tools
      array, tool_choice.allowed_tools.tools.* object, tool_choice.allowed_tools.tools.*.function,
    tool_choice.allowed_tools.tools.*.function object, tool_choice.allowed_tools.tools.*.function.name,
    tool_choice.allowed_tools.tools.*.function.name string, tool_choice.function, tool_choice.function
      object, tool_choice.function.name, tool_choice.function.name string, tool_choice.type,
    tool_choice.type string, tool_choice.type=allowed_tools, tool_choice.type=auto, tool_choice.type=function,
    tool_choice.type=none, tool_choice.type=required, tools, tools array, tools.* object, tools.*.function,
    tools.*.function object, tools.*.function.description, tools.*.function.description string,
    tools.*.function.name, tools.*.function.name string, tools.*.function.parameters, tools.*.function.parameters
      object, tools.*.function.strict, tools.*.function.strict boolean, tools.*.type, tools.*.type
      string, tools.*.type=function, top_k, top_k integer, top_logprobs, top_logprobs integer,
    top_p, top_p number, truncate_prompt_tokens, truncate_prompt_tokens integer, truncation,
    truncation string, truncation=auto, truncation=disabled, verbosity, verbosity string, web_search_options]
  POST /v1/completions: [add_special_tokens, add_special_tokens boolean, best_of, best_of integer,
    choice, choice array, choice.* string, ebnf, ebnf string, echo, echo boolean, frequency_penalty,
    frequency_penalty number, generation_config, generation_config object, generation_config.do_sample,
    generation_config.do_sample boolean, generation_config.eos_token_id, generation_config.eos_token_id
      array, generation_config.eos_token_id.* integer, generation_config.max_new_tokens, generation_config.max_new_tokens
      integer, generation_config.min_new_tokens, generation_config.min_new_tokens integer, generation_config.min_p,
    generation_config.min_p number, generation_config.num_beams, generation_config.num_beams
      integer, generation_config.num_beams=1, generation_config.repetition_penalty, generation_config.repetition_penalty
      number, generation_config.stop_strings, generation_config.stop_strings array, generation_config.stop_strings
      string, generation_config.stop_strings.* string, generation_config.temperature, generation_config.temperature
      number, generation_config.top_k, generation_config.top_k integer, generation_config.top_p,
    generation_config.top_p number, grammar, grammar string, guided_choice, guided_choice array,
    guided_choice.* string, guided_grammar, guided_grammar string, guided_json, guided_json
      object, guided_regex, guided_regex string, ignore_eos, ignore_eos boolean, logit_bias,
    logit_bias object, logit_bias.* number, logprobs, logprobs integer, max_completion_tokens,
    max_completion_tokens integer, max_tokens, max_tokens integer, min_p, min_p number, min_tokens,
    min_tokens integer, model, model string, n, n integer, presence_penalty, presence_penalty
      number, prompt, prompt array, prompt string, prompt.* array, prompt.* integer, prompt.*
      string, prompt.*.* integer, regex, regex string, repetition_penalty, repetition_penalty
      number, response_format, response_format object, response_format.json_schema, response_format.json_schema
      object, response_format.json_schema.description, response_format.json_schema.description
      string, response_format.json_schema.name, response_format.json_schema.name string, response_format.json_schema.schema,
    response_format.json_schema.schema object, response_format.json_schema.strict, response_format.json_schema.strict
      boolean, response_format.schema, response_format.schema object, response_format.type,
    response_format.type string, response_format.type=json_object, response_format.type=json_schema,
    response_format.type=text, seed, seed integer, stop, stop array, stop string, stop.* string,
    stop_token_ids, stop_token_ids array, stop_token_ids.* integer, stream, stream boolean,
    stream_options, stream_options object, stream_options.include_usage, stream_options.include_usage
      boolean, structured_outputs, structured_outputs object, structured_outputs.choice, structured_outputs.choice
      array, structured_outputs.choice.* string, structured_outputs.grammar, structured_outputs.grammar
      string, structured_outputs.json, structured_outputs.json object, structured_outputs.json_object,
    structured_outputs.json_object boolean, structured_outputs.regex, structured_outputs.regex
      string, suffix, suffix string, temperature, temperature number, top_k, top_k integer,
    top_p, top_p number, truncate_prompt_tokens, truncate_prompt_tokens integer, truncation,
    truncation string, truncation=auto, truncation=disabled]
  POST /v1/embeddings: [dimensions, dimensions integer, encoding_format, encoding_format string,
    encoding_format=base64, encoding_format=float, input, input array, input string, input.*
      array, input.* integer, input.* string, input.*.* integer, model, model string, truncate,
    truncate boolean, truncate string, truncate_prompt_tokens, truncate_prompt_tokens integer,
    truncation, truncation boolean, truncation string]
  POST /v1/messages: [chat_template_kwargs, chat_template_kwargs object, max_tokens, max_tokens
      integer, messages, messages array, messages.* object, messages.*.content, messages.*.content
      array, messages.*.content.* object, messages.*.content.*.content, messages.*.content.*.id,
    messages.*.content.*.id string, messages.*.content.*.input, messages.*.content.*.input object,
    messages.*.content.*.is_error, messages.*.content.*.is_error boolean, messages.*.content.*.name,
    messages.*.content.*.name string, messages.*.content.*.source, messages.*.content.*.text,
    messages.*.content.*.text string, messages.*.content.*.thinking, messages.*.content.*.thinking
      string, messages.*.content.*.tool_use_id, messages.*.content.*.tool_use_id string, messages.*.content.*.type,
    messages.*.content.*.type string, messages.*.role, messages.*.role string, messages.*.role=assistant,
    messages.*.role=system, messages.*.role=user, min_p, min_p number, model, model string,
    output_config, output_config object, output_config.effort, output_config.effort string,
    output_config.effort=high, output_config.effort=low, output_config.effort=max, output_config.effort=medium,
    output_config.effort=minimal, output_config.effort=none, output_config.effort=xhigh, output_config.format,
    output_config.format object, output_config.format.schema, output_config.format.schema object,
    repetition_penalty, repetition_penalty number, seed, seed integer, stop_sequences, stop_sequences
      array, stop_sequences string, stop_sequences.* string, stream, stream boolean, system,
    system array, system.* object, system.*.content, system.*.id, system.*.id string, system.*.input,
    system.*.input object, system.*.is_error, system.*.is_error boolean, system.*.name, system.*.name
      string, system.*.source, system.*.text, system.*.text string, system.*.thinking, system.*.thinking
      string, system.*.tool_use_id, system.*.tool_use_id string, system.*.type, system.*.type
      string, temperature, temperature number, thinking, thinking object, thinking.type, thinking.type
      string, thinking.type=adaptive, thinking.type=between_tools, thinking.type=disabled, thinking.type=enabled,
    tool_choice, tool_choice object, tool_choice.disable_parallel_tool_use, tool_choice.disable_parallel_tool_use
      boolean, tool_choice.name, tool_choice.name string, tool_choice.type, tool_choice.type
      string, tool_choice.type=any, tool_choice.type=auto, tool_choice.type=none, tool_choice.type=tool,
    tools, tools array, tools.* object, top_k, top_k integer, top_p, top_p number]
  POST /v1/messages/count_tokens: [chat_template_kwargs, chat_template_kwargs object, messages,
    messages array, messages.* object, messages.*.content, messages.*.content array, messages.*.content.*
      object, messages.*.content.*.content, messages.*.content.*.id, messages.*.content.*.id
      string, messages.*.content.*.input, messages.*.content.*.input object, messages.*.content.*.is_error,
    messages.*.content.*.is_error boolean, messages.*.content.*.name, messages.*.content.*.name
      string, messages.*.content.*.source, messages.*.content.*.text, messages.*.content.*.text
      string, messages.*.content.*.thinking, messages.*.content.*.thinking string, messages.*.content.*.tool_use_id,
    messages.*.content.*.tool_use_id string, messages.*.content.*.type, messages.*.content.*.type
      string, messages.*.role, messages.*.role string, messages.*.role=assistant, messages.*.role=system,
    messages.*.role=user, model, model string, output_config, output_config object, output_config.effort,
    output_config.effort string, output_config.effort=high, output_config.effort=low, output_config.effort=max,
    output_config.effort=medium, output_config.effort=minimal, output_config.effort=none, output_config.effort=xhigh,
    output_config.format, output_config.format object, output_config.format.schema, output_config.format.schema
      object, system, system array, system.* object, system.*.content, system.*.id, system.*.id
      string, system.*.input, system.*.input object, system.*.is_error, system.*.is_error boolean,
    system.*.name, system.*.name string, system.*.source, system.*.text, system.*.text string,
    system.*.thinking, system.*.thinking string, system.*.tool_use_id, system.*.tool_use_id
      string, system.*.type, system.*.type string, thinking, thinking object, thinking.type,
    thinking.type string, thinking.type=adaptive, thinking.type=between_tools, thinking.type=disabled,
    thinking.type=enabled, tool_choice, tool_choice object, tool_choice.disable_parallel_tool_use,
    tool_choice.disable_parallel_tool_use boolean, tool_choice.name, tool_choice.name string,
    tool_choice.type, tool_choice.type string, tool_choice.type=any, tool_choice.type=auto,
    tool_choice.type=none, tool_choice.type=tool, tools, tools array, tools.* object]
  POST /v1/rerank: [documents, documents array, documents.* string, max_tokens_per_doc, max_tokens_per_doc
      integer, model, model string, query, query string, return_documents, return_documents
      boolean, top_n, top_n integer, truncate, truncate boolean, truncate string, truncate_prompt_tokens,
    truncate_prompt_tokens integer, truncation, truncation boolean, truncation string]
  POST /v1/responses: [background, background boolean, chat_template_kwargs, chat_template_kwargs
      object, context_management, conversation, frequency_penalty, frequency_penalty number,
    ignore_eos, ignore_eos boolean, include, include array, include.* string, input, input array,
    input string, input.* object, input.*.arguments, input.*.call_id, input.*.call_id string,
    input.*.content, input.*.content array, input.*.content.* object, input.*.content.*.image_url,
    input.*.content.*.image_url string, input.*.content.*.refusal, input.*.content.*.refusal
      string, input.*.content.*.text, input.*.content.*.text string, input.*.content.*.type,
    input.*.content.*.type string, input.*.id, input.*.id string, input.*.name, input.*.name
      string, input.*.output, input.*.role, input.*.role string, input.*.role=assistant, input.*.role=developer,
    input.*.role=system, input.*.role=user, input.*.summary, input.*.summary array, input.*.summary.*
      object, input.*.summary.*.image_url, input.*.summary.*.image_url string, input.*.summary.*.refusal,
    input.*.summary.*.refusal string, input.*.summary.*.text, input.*.summary.*.text string,
    input.*.summary.*.type, input.*.summary.*.type string, input.*.type, input.*.type string,
    instructions, instructions string, max_output_tokens, max_output_tokens integer, metadata,
    metadata object, metadata.* string, min_p, min_p number, model, model string, moderation,
    parallel_tool_calls, parallel_tool_calls boolean, presence_penalty, presence_penalty number,
    previous_response_id, previous_response_id string, prompt, reasoning, reasoning object,
    reasoning.effort, reasoning.effort string, reasoning.effort=high, reasoning.effort=low,
    reasoning.effort=max, reasoning.effort=medium, reasoning.effort=minimal, reasoning.effort=none,
    reasoning.effort=xhigh, repetition_penalty, repetition_penalty number, seed, seed integer,
    stop, stop array, stop string, stop.* string, store, store boolean, stream, stream boolean,
    temperature, temperature number, text, text object, text.format, text.format object, text.format.description,
    text.format.description string, text.format.name, text.format.name string, text.format.schema,
    text.format.schema object, text.format.strict, text.format.strict boolean, text.format.type,
    text.format.type string, text.format.type=json_object, text.format.type=json_schema, text.format.type=text,
    tool_choice, tool_choice object, tool_choice.mode, tool_choice.mode string, tool_choice.mode=auto,
    tool_choice.mode=required, tool_choice.name, tool_choice.name string, tool_choice.tools,
    tool_choice.tools array, tool_choice.tools.* object, tool_choice.tools.*.name, tool_choice.tools.*.name
      string, tool_choice.tools.*.type, tool_choice.tools.*.type string, tool_choice.type, tool_choice.type
      string, tools, tools array, tools.* object, top_k, top_k integer, top_logprobs, top_logprobs
      integer, top_p, top_p number, truncation, truncation string, truncation=auto, truncation=disabled]
  POST /v1/responses/input_tokens: [background, background boolean, chat_template_kwargs, chat_template_kwargs
      object, context_management, conversation, frequency_penalty, frequency_penalty number,
    ignore_eos, ignore_eos boolean, include, include array, include.* string, input, input array,
    input string, input.* object, input.*.arguments, input.*.call_id, input.*.call_id string,
    input.*.content, input.*.content array, input.*.content.* object, input.*.content.*.image_url,
    input.*.content.*.image_url string, input.*.content.*.refusal, input.*.content.*.refusal
      string, input.*.content.*.text, input.*.content.*.text string, input.*.content.*.type,
    input.*.content.*.type string, input.*.id, input.*.id string, input.*.name, input.*.name
      string, input.*.output, input.*.role, input.*.role string, input.*.role=assistant, input.*.role=developer,
    input.*.role=system, input.*.role=user, input.*.summary, input.*.summary array, input.*.summary.*
      object, input.*.summary.*.image_url, input.*.summary.*.image_url string, input.*.summary.*.refusal,
    input.*.summary.*.refusal string, input.*.summary.*.text, input.*.summary.*.text string,
    input.*.summary.*.type, input.*.summary.*.type string, input.*.type, input.*.type string,
    instructions, instructions string, max_output_tokens, max_output_tokens integer, metadata,
    metadata object, metadata.* string, min_p, min_p number, model, model string, moderation,
    parallel_tool_calls, parallel_tool_calls boolean, presence_penalty, presence_penalty number,
    previous_response_id, previous_response_id string, prompt, reasoning, reasoning object,
    reasoning.effort, reasoning.effort string, reasoning.effort=high, reasoning.effort=low,
    reasoning.effort=max, reasoning.effort=medium, reasoning.effort=minimal, reasoning.effort=none,
    reasoning.effort=xhigh, repetition_penalty, repetition_penalty number, seed, seed integer,
    stop, stop array, stop string, stop.* string, store, store boolean, stream, stream boolean,
    temperature, temperature number, text, text object, text.format, text.format object, text.format.description,
    text.format.description string, text.format.name, text.format.name string, text.format.schema,
    text.format.schema object, text.format.strict, text.format.strict boolean, text.format.type,
    text.format.type string, text.format.type=json_object, text.format.type=json_schema, text.format.type=text,
    tool_choice, tool_choice object, tool_choice.mode, tool_choice.mode string, tool_choice.mode=auto,
    tool_choice.mode=required, tool_choice.name, tool_choice.name string, tool_choice.tools,
    tool_choice.tools array, tool_choice.tools.* object, tool_choice.tools.*.name, tool_choice.tools.*.name
      string, tool_choice.tools.*.type, tool_choice.tools.*.type string, tool_choice.type, tool_choice.type
      string, tools, tools array, tools.* object, top_k, top_k integer, top_logprobs, top_logprobs
      integer, top_p, top_p number, truncation, truncation string, truncation=auto, truncation=disabled]
  POST /v1/threads: [messages, messages array, messages.* object, messages.*.attachments, messages.*.content,
    messages.*.content array, messages.*.content.* object, messages.*.content.*.image_url, messages.*.content.*.image_url
      object, messages.*.content.*.image_url.url, messages.*.content.*.image_url.url string,
    messages.*.content.*.refusal, messages.*.content.*.refusal string, messages.*.content.*.text,
    messages.*.content.*.text string, messages.*.content.*.type, messages.*.content.*.type string,
    messages.*.metadata, messages.*.metadata object, messages.*.metadata.* string, messages.*.role,
    messages.*.role string, messages.*.role=assistant, messages.*.role=user, metadata, metadata
      object, metadata.* string, tool_resources]
  POST /v1/threads/runs: [additional_instructions, additional_instructions string, additional_messages,
    additional_messages array, additional_messages.* object, additional_messages.*.attachments,
    additional_messages.*.content, additional_messages.*.content array, additional_messages.*.content.*
      object, additional_messages.*.content.*.image_url, additional_messages.*.content.*.image_url
      object, additional_messages.*.content.*.image_url.url, additional_messages.*.content.*.image_url.url
      string, additional_messages.*.content.*.refusal, additional_messages.*.content.*.refusal
      string, additional_messages.*.content.*.text, additional_messages.*.content.*.text string,
    additional_messages.*.content.*.type, additional_messages.*.content.*.type string, additional_messages.*.metadata,
    additional_messages.*.metadata object, additional_messages.*.metadata.* string, additional_messages.*.role,
    additional_messages.*.role string, additional_messages.*.role=assistant, additional_messages.*.role=user,
    assistant_id, assistant_id string, instructions, instructions string, max_completion_tokens,
    max_completion_tokens integer, max_prompt_tokens, max_prompt_tokens integer, metadata, metadata
      object, metadata.* string, model, model string, parallel_tool_calls, parallel_tool_calls
      boolean, reasoning_effort, reasoning_effort string, reasoning_effort=high, reasoning_effort=low,
    reasoning_effort=max, reasoning_effort=medium, reasoning_effort=minimal, reasoning_effort=none,
    reasoning_effort=xhigh, response_format, response_format object, response_format.json_schema,
    response_format.json_schema object, response_format.json_schema.description, response_format.json_schema.description
      string, response_format.json_schema.name, response_format.json_schema.name string, response_format.json_schema.schema,
    response_format.json_schema.schema object, response_format.json_schema.strict, response_format.json_schema.strict
      boolean, response_format.schema, response_format.schema object, response_format.type,
    response_format.type string, response_format.type=json_object, response_format.type=json_schema,
    response_format.type=text, stream, stream boolean, temperature, temperature number, thread,
    thread object, thread.messages, thread.messages array, thread.messages.* object, thread.messages.*.attachments,
    thread.messages.*.content, thread.messages.*.content array, thread.messages.*.content.*
      object, thread.messages.*.content.*.image_url, thread.messages.*.content.*.image_url object,
    thread.messages.*.content.*.image_url.url, thread.messages.*.content.*.image_url.url string,
    thread.messages.*.content.*.refusal, thread.messages.*.content.*.refusal string, thread.messages.*.content.*.text,
    thread.messages.*.content.*.text string, thread.messages.*.content.*.type, thread.messages.*.content.*.type
      string, thread.messages.*.metadata, thread.messages.*.metadata object, thread.messages.*.metadata.*
      string, thread.messages.*.role, thread.messages.*.role string, thread.messages.*.role=assistant,
    thread.messages.*.role=user, thread.metadata, thread.metadata object, thread.metadata.*
      string, thread.tool_resources, tool_choice, tool_choice object, tool_choice.allowed_tools,
    tool_choice.allowed_tools object, tool_choice.allowed_tools.mode, tool_choice.allowed_tools.mode
      string, tool_choice.allowed_tools.mode=auto, tool_choice.allowed_tools.mode=required,
    tool_choice.allowed_tools.tools, tool_choice.allowed_tools.tools array, tool_choice.allowed_tools.tools.*
      object, tool_choice.allowed_tools.tools.*.function, tool_choice.allowed_tools.tools.*.function
      object, tool_choice.allowed_tools.tools.*.function.name, tool_choice.allowed_tools.tools.*.function.name
      string, tool_choice.function, tool_choice.function object, tool_choice.function.name,
    tool_choice.function.name string, tool_choice.type, tool_choice.type string, tool_choice.type=allowed_tools,
    tool_choice.type=auto, tool_choice.type=function, tool_choice.type=none, tool_choice.type=required,
    tool_resources, tools, tools array, tools.* object, tools.*.function, tools.*.function object,
    tools.*.function.description, tools.*.function.description string, tools.*.function.name,
    tools.*.function.name string, tools.*.function.parameters, tools.*.function.parameters object,
    tools.*.function.strict, tools.*.function.strict boolean, tools.*.type, tools.*.type string,
    tools.*.type=function, top_p, top_p number, truncation_strategy, truncation_strategy object,
    truncation_strategy.last_messages, truncation_strategy.last_messages integer, truncation_strategy.type,
    truncation_strategy.type string, truncation_strategy.type=auto, truncation_strategy.type=last_messages]
  POST /v1/threads/{thread_id}: [messages, messages array, messages.* object, messages.*.attachments,
    messages.*.content, messages.*.content array, messages.*.content.* object, messages.*.content.*.image_url,
    messages.*.content.*.image_url object, messages.*.content.*.image_url.url, messages.*.content.*.image_url.url
      string, messages.*.content.*.refusal, messages.*.content.*.refusal string, messages.*.content.*.text,
    messages.*.content.*.text string, messages.*.content.*.type, messages.*.content.*.type string,
    messages.*.metadata, messages.*.metadata object, messages.*.metadata.* string, messages.*.role,
    messages.*.role string, messages.*.role=assistant, messages.*.role=user, metadata, metadata
      object, metadata.* string, tool_resources]
  POST /v1/threads/{thread_id}/messages: [attachments, content, content array, content.* object,
    content.*.image_url, content.*.image_url object, content.*.image_url.url, content.*.image_url.url
      string, content.*.refusal, content.*.refusal string, content.*.text, content.*.text string,
    content.*.type, content.*.type string, metadata, metadata object, metadata.* string, role,
    role string, role=assistant, role=user]
  POST /v1/threads/{thread_id}/messages/{message_id}: [metadata, metadata object, metadata.*
      string]
  POST /v1/threads/{thread_id}/runs: [additional_instructions, additional_instructions string,
    additional_messages, additional_messages array, additional_messages.* object, additional_messages.*.attachments,
    additional_messages.*.content, additional_messages.*.content array, additional_messages.*.content.*
      object, additional_messages.*.content.*.image_url, additional_messages.*.content.*.image_url
      object, additional_messages.*.content.*.image_url.url, additional_messages.*.content.*.image_url.url
      string, additional_messages.*.content.*.refusal, additional_messages.*.content.*.refusal
      string, additional_messages.*.content.*.text, additional_messages.*.content.*.text string,
    additional_messages.*.content.*.type, additional_messages.*.content.*.type string, additional_messages.*.metadata,
    additional_messages.*.metadata object, additional_messages.*.metadata.* string, additional_messages.*.role,
    additional_messages.*.role string, additional_messages.*.role=assistant, additional_messages.*.role=user,
    assistant_id, assistant_id string, instructions, instructions string, max_completion_tokens,
    max_completion_tokens integer, max_prompt_tokens, max_prompt_tokens integer, metadata, metadata
      object, metadata.* string, model, model string, parallel_tool_calls, parallel_tool_calls
      boolean, reasoning_effort, reasoning_effort string, reasoning_effort=high, reasoning_effort=low,
    reasoning_effort=max, reasoning_effort=medium, reasoning_effort=minimal, reasoning_effort=none,
    reasoning_effort=xhigh, response_format, response_format object, response_format.json_schema,
    response_format.json_schema object, response_format.json_schema.description, response_format.json_schema.description
      string, response_format.json_schema.name, response_format.json_schema.name string, response_format.json_schema.schema,
    response_format.json_schema.schema object, response_format.json_schema.strict, response_format.json_schema.strict
      boolean, response_format.schema, response_format.schema object, response_format.type,
    response_format.type string, response_format.type=json_object, response_format.type=json_schema,
    response_format.type=text, stream, stream boolean, temperature, temperature number, tool_choice,
    tool_choice object, tool_choice.allowed_tools, tool_choice.allowed_tools object, tool_choice.allowed_tools.mode,
    tool_choice.allowed_tools.mode string, tool_choice.allowed_tools.mode=auto, tool_choice.allowed_tools.mode=required,
    tool_choice.allowed_tools.tools, tool_choice.allowed_tools.tools array, tool_choice.allowed_tools.tools.*
      object, tool_choice.allowed_tools.tools.*.function, tool_choice.allowed_tools.tools.*.function
      object, tool_choice.allowed_tools.tools.*.function.name, tool_choice.allowed_tools.tools.*.function.name
      string, tool_choice.function, tool_choice.function object, tool_choice.function.name,
    tool_choice.function.name string, tool_choice.type, tool_choice.type string, tool_choice.type=allowed_tools,
    tool_choice.type=auto, tool_choice.type=function, tool_choice.type=none, tool_choice.type=required,
    tool_resources, tools, tools array, tools.* object, tools.*.function, tools.*.function object,
    tools.*.function.description, tools.*.function.description string, tools.*.function.name,
    tools.*.function.name string, tools.*.function.parameters, tools.*.function.parameters object,
    tools.*.function.strict, tools.*.function.strict boolean, tools.*.type, tools.*.type string,
    tools.*.type=function, top_p, top_p number, truncation_strategy, truncation_strategy object,
    truncation_strategy.last_messages, truncation_strategy.last_messages integer, truncation_strategy.type,
    truncation_strategy.type string, truncation_strategy.type=auto, truncation_strategy.type=last_messages]
  POST /v1/threads/{thread_id}/runs/{run_id}: [metadata, metadata object, metadata.* string]
  POST /v1/threads/{thread_id}/runs/{run_id}/submit_tool_outputs: [stream, stream boolean, tool_outputs,
    tool_outputs array, tool_outputs.* object, tool_outputs.*.output, tool_outputs.*.output
      string, tool_outputs.*.tool_call_id, tool_outputs.*.tool_call_id string]
  POST /v2/rerank: [documents, documents array, documents.* string, max_tokens_per_doc, max_tokens_per_doc
      integer, model, model string, query, query string, return_documents, return_documents
      boolean, top_n, top_n integer, truncate, truncate boolean, truncate string, truncate_prompt_tokens,
    truncate_prompt_tokens integer, truncation, truncation boolean, truncation string]
routes:
  /: [GET by anyone, HEAD by anyone]
  /abort_request: [POST by any key]
  /admin/keys: [GET by an admin key, POST by an admin key]
  /admin/keys/{key_id}: [POST by an admin key, DELETE by an admin key]
  /admin/models: [GET by an admin key, POST by an admin key]
  /admin/models/{name}: [DELETE by an admin key]
  /admin/models/{name}/load: [POST by an admin key]
  /admin/models/{name}/unload: [POST by an admin key]
  /admin/usage: [GET by an admin key]
  /api/v0/chat/completions: [POST by any key]
  /api/v0/completions: [POST by any key]
  /api/v0/halt: [GET by any key]
  /api/v0/health: [GET by anyone, HEAD by anyone]
  /api/v0/load: [POST by an admin key]
  /api/v0/models: [GET by any key]
  /api/v0/models/{name}: [GET by any key]
  /api/v0/pull: [POST by an admin key]
  /api/v0/responses: [POST by any key]
  /api/v0/responses/input_tokens: [POST by any key]
  /api/v0/responses/{response_id}: [GET by any key, DELETE by any key]
  /api/v0/responses/{response_id}/cancel: [POST by any key]
  /api/v0/responses/{response_id}/input_items: [GET by any key]
  /api/v0/stats: [GET by any key]
  /api/v0/unload: [POST by an admin key]
  /api/v1/chat/completions: [POST by any key]
  /api/v1/completions: [POST by any key]
  /api/v1/halt: [GET by any key]
  /api/v1/health: [GET by anyone, HEAD by anyone]
  /api/v1/load: [POST by an admin key]
  /api/v1/models: [GET by any key]
  /api/v1/models/{name}: [GET by any key]
  /api/v1/pull: [POST by an admin key]
  /api/v1/responses: [POST by any key]
  /api/v1/responses/input_tokens: [POST by any key]
  /api/v1/responses/{response_id}: [GET by any key, DELETE by any key]
  /api/v1/responses/{response_id}/cancel: [POST by any key]
  /api/v1/responses/{response_id}/input_items: [GET by any key]
  /api/v1/stats: [GET by any key]
  /api/v1/unload: [POST by an admin key]
  /detokenize: [POST by any key]
  /flush_cache: [POST by an admin key, GET by an admin key]
  /generate: [POST by any key]
  /get_model_info: [GET by any key]
  /get_server_info: [GET by any key]
  /health: [GET by anyone, HEAD by anyone]
  /health_generate: [GET by anyone, HEAD by anyone]
  /metrics: [GET by any key]
  /model_info: [GET by any key]
  /openapi.json: [GET by any key, HEAD by any key]
  /ready: [GET by anyone, HEAD by anyone]
  /server_info: [GET by any key]
  /tokenize: [POST by any key]
  /ui/{name}: [GET by anyone]
  /v1/assistants: [POST by any key, GET by any key]
  /v1/assistants/{assistant_id}: [GET by any key, POST by any key, DELETE by any key]
  /v1/chat/completions: [POST by any key]
  /v1/completions: [POST by any key]
  /v1/embeddings: [POST by any key]
  /v1/messages: [POST by any key]
  /v1/messages/count_tokens: [POST by any key]
  /v1/models: [GET by any key]
  /v1/models/{name}: [GET by any key]
  /v1/rerank: [POST by any key]
  /v1/responses: [POST by any key]
  /v1/responses/input_tokens: [POST by any key]
  /v1/responses/{response_id}: [GET by any key, DELETE by any key]
  /v1/responses/{response_id}/cancel: [POST by any key]
  /v1/responses/{response_id}/input_items: [GET by any key]
  /v1/threads: [POST by any key]
  /v1/threads/runs: [POST by any key]
  /v1/threads/{thread_id}: [GET by any key, POST by any key, DELETE by any key]
  /v1/threads/{thread_id}/messages: [POST by any key, GET by any key]
  /v1/threads/{thread_id}/messages/{message_id}: [GET by any key, POST by any key, DELETE by
      any key]
  /v1/threads/{thread_id}/runs: [POST by any key, GET by any key]
  /v1/threads/{thread_id}/runs/{run_id}: [GET by any key, POST by any key]
  /v1/threads/{thread_id}/runs/{run_id}/cancel: [POST by any key]
  /v1/threads/{thread_id}/runs/{run_id}/steps: [GET by any key]
  /v1/threads/{thread_id}/runs/{run_id}/steps/{step_id}: [GET by any key]
  /v1/threads/{thread_id}/runs/{run_id}/submit_tool_outputs: [POST by any key]
  /v2/rerank: [POST by any key]
settings:
  args.access_log: [defaults to true]
  args.access_log_file: [defaults to null]
  args.auth: [defaults to "auto", takes disabled, takes auto]
  args.console: [defaults to true]
  args.cors_origins: ['defaults to []']
  args.drain_timeout_s: [defaults to 60]
  args.failover_attempts: [defaults to 4]
  args.health_generate_timeout_s: [defaults to 20]
  args.health_generates: [defaults to false]
  args.images: []
  args.images.fetch_timeout_s: [defaults to 10]
  args.images.hosts: ['defaults to []']
  args.images.max_count: [defaults to 32]
  args.images.max_mb: [defaults to 10]
  args.images.max_megapixels: [defaults to 100]
  args.incremental_streaming_output: [defaults to false]
  args.ingress: []
  args.ingress.max_replicas: [defaults to null]
  args.ingress.min_replicas: [defaults to 1]
  args.ingress.nodes: [defaults to "head", takes head, takes any]
  args.ingress.scale_down_after_s: [defaults to 300]
  args.ingress.target_ongoing_requests: [defaults to 128]
  args.keep_alive_s: [defaults to 10]
  args.keep_responses_s: [defaults to 2592000]
  args.key_defaults: []
  args.key_defaults.max_concurrent: [defaults to null]
  args.key_defaults.models: [defaults to null]
  args.key_defaults.requests_per_minute: [defaults to null]
  args.key_defaults.tokens_per_day: [defaults to null]
  args.load_timeout_s: [defaults to 1800]
  args.log_level: [defaults to "info", takes debug, takes info, takes warning, takes error]
  args.max_body_mb: [defaults to 16]
  args.max_concurrent_requests: [defaults to null]
  args.models: []
  args.models.chat_template: [defaults to null]
  args.models.draft_model: [defaults to null]
  args.models.images: [defaults to true]
  args.models.kv_cache_gb: [defaults to null]
  args.models.load: [defaults to "startup", takes startup, takes on_demand, takes manual]
  args.models.max_batch_size: [defaults to 64]
  args.models.max_context: [defaults to null]
  args.models.max_generation_tokens: [defaults to null]
  args.models.max_prompt_tokens: [defaults to null]
  args.models.max_queued_requests: [defaults to 256]
  args.models.max_replicas: [defaults to null]
  args.models.max_step_tokens: [defaults to null]
  args.models.min_replicas: [defaults to null]
  args.models.name: []
  args.models.num_cpus: [defaults to 0]
  args.models.num_gpus: [defaults to null]
  args.models.num_threads: [defaults to null]
  args.models.quantization: [defaults to "none", takes none, takes int8]
  args.models.revision: [defaults to null]
  args.models.scale_down_after_s: [defaults to 300]
  args.models.source: [defaults to null]
  args.models.speculation: [defaults to "auto", takes auto, takes always, takes none]
  args.models.target_ongoing_requests: [defaults to 16]
  args.models.truncation: [defaults to "disabled", takes disabled, takes auto]
  args.placement_timeout_s: [defaults to 30]
  args.public_metrics: [defaults to false]
  args.request_timeout_s: [defaults to 3600]
  args.share_prefix_cache: [defaults to false]
  args.stall_timeout_s: [defaults to 9]
  args.trusted_proxies: ['defaults to []']
variables:
  RAYLOOM_ADMIN_KEYS: [in the manual, in the source]
  RAYLOOM_ADMIN_KEYS_FILE: [in the manual]
  RAYLOOM_API_KEYS: [in the manual, in the source]
  RAYLOOM_API_KEYS_FILE: [in the manual]
  RAYLOOM_CLIENT_TIMEOUT_S: [in the manual, in the source]
  RAYLOOM_DATABASE_URL: [in the manual, in the source]
  RAYLOOM_KEY: [in the manual, in the source]
  RAYLOOM_URL: [in the manual, in the source]
