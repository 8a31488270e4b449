function [models, info] = tcomp_cp(X, ranks, varargin)
%TCOMP_CP Fit CP models with tcomp, from MATLAB or Octave.
%   M = TCOMP_CP(X, R) fits a model of rank R. X is an array, in which NaN is a
%   missing cell; a sparse matrix; a Tensor Toolbox tensor or sptensor; or the
%   name of a file. M is a ktensor if Tensor Toolbox is on the path, and
%   otherwise a struct with a ktensor's fields, lambda and u.
%
%   MS = TCOMP_CP(X, RANKS) fits several ranks at once, from ten starts each,
%   and returns a cell with the best model of each rank.
%
%   [M, INFO] = TCOMP_CP(...) also returns what `tcomp cpd --json` prints, such
%   as INFO.fit and INFO.seed.
%
%   TCOMP_CP(..., NAME, VALUE, ...) passes on any flag of `tcomp cpd`, with _ in
%   place of -. A value is text, numbers, true for a flag that takes no value,
%   or a cell of these to repeat the flag. 'init' may also be a model, and 'mask'
%   and 'cell_weights' arrays. 'executable' is the path of the tcomp program, if
%   it is not on the system's path.
%
%   Example:
%      [Ms, info] = tcomp_cp(X, 1:5, 'starts', 10, 'nonneg', true, 'report', 'r.html');

if ~isnumeric(ranks) || isempty(ranks) || any(ranks(:) < 1 | ranks(:) ~= fix(ranks(:)))
    error('tcomp:usage', 'The ranks must be positive whole numbers.');
end
if mod(numel(varargin), 2) ~= 0
    error('tcomp:usage', 'Options come in pairs of a name and a value.');
end

folder = tempname();
mkdir(folder);
cleanup = onCleanup(@() remove_folder(folder));

executable = 'tcomp';
words = {'cpd', '--quiet', '--json', ['--rank=' as_text(ranks)], '--format=matlab', ...
         ['--output=' fullfile(folder, 'rank{rank}.mat')]};
for k = 1:2:numel(varargin)
    name = as_text(varargin{k});
    value = varargin{k + 1};
    flag = ['--' strrep(name, '_', '-')];
    if strcmp(name, 'executable')
        executable = as_text(value);
    elseif any(strcmp(flag, {'--init', '--mask', '--cell-weights'}))
        words{end + 1} = [flag '=' as_file(value, fullfile(folder, [flag(3:end) '.mat']))];
    else
        words = [words, flag_words(flag, value)];
    end
end
words = [{executable}, words, {'--', as_file(X, fullfile(folder, 'X.mat'))}];

info = jsondecode(run_program(words, folder));
info = rmfield(info, 'written');
models = arrayfun(@(rank) load_model(fullfile(folder, sprintf('rank%d.mat', rank))), ranks, 'UniformOutput', false);
if isscalar(ranks)
    models = models{1};
end
end

function words = flag_words(flag, value)
if iscell(value)
    words = cellfun(@(one) flag_words(flag, one), value, 'UniformOutput', false);
    words = [words{:}];
elseif ~islogical(value) || ~isscalar(value)
    words = {[flag '=' as_text(value)]};
elseif value
    words = {flag};
elseif any(strcmp(flag, {'--accelerate', '--header', '--values'}))  % These are on unless they are turned off.
    words = {['--no-' flag(3:end)]};
else
    words = {};
end
end

function text = as_text(value)
if isinteger(value)
    text = regexprep(sprintf('%d,', value), ',$', '');
elseif isnumeric(value) && isreal(value)
    text = regexprep(sprintf('%.17g,', value), ',$', '');
elseif (ischar(value) && size(value, 1) <= 1) || (isa(value, 'string') && isscalar(value))
    text = char(value);
else
    error('tcomp:usage', 'Expected text or numbers, not a %s.', class(value));
end
end

function file = as_file(X, file)
% Save the data to this file, unless it is the name of another.
if ischar(X) || isa(X, 'string')
    file = as_text(X);
    return
end
if islogical(X) && issparse(X)
    X = double(X);  % Octave saves a sparse logical matrix in a form that SciPy cannot read.
end
about = whos('X');
if exist('OCTAVE_VERSION', 'builtin') || about.bytes < 2^30
    save(file, 'X', '-v6');  % Compressing would take longer than many fits.
else
    save(file, 'X', '-v7.3');
end
end

function output = run_program(words, folder)
results = fullfile(folder, 'results.json');
messages = fullfile(folder, 'messages.txt');
command = strjoin(cellfun(@quoted, words, 'UniformOutput', false), ' ');
status = system([command ' >' quoted(results) ' 2>' quoted(messages)]);
said = '';
if exist(messages, 'file')
    said = strtrim(fileread(messages));
end
if status ~= 0
    error('tcomp:failed', '%s ended with status %d: %s', words{1}, status, said);
elseif ~isempty(said)
    warning('tcomp:note', '%s', said);
end
output = fileread(results);
end

function text = quoted(text)
% Make a word that the shell passes on unchanged.
if ~ispc()
    text = ['''' strrep(text, '''', '''\''''') ''''];
elseif any(ismember(text, ['"%!' char([10 13])]))
    error('tcomp:usage', 'Windows'' shell cannot pass ", %%, ! or a line end as text, as in %s', text);
else
    text = ['"' regexprep(text, '(\\+)$', '$1$1') '"'];
end
end

function model = load_model(file)
% Without Tensor Toolbox the ktensor becomes a struct, with a warning that says nothing new.
state = warning('off', 'all');
restore = onCleanup(@() warning(state));
saved = load(file);
model = saved.model;
end

function remove_folder(folder)
if exist('OCTAVE_VERSION', 'builtin')
    confirm_recursive_rmdir(false, 'local');
end
rmdir(folder, 's');
end
